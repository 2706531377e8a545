PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint docs bench

demo: .venv/installed
	$(BIN)/nearkin demo

# The tests start many processes, which would each compile the source where Python keeps no bytecode.
# `test-all` runs only the tests that `test` leaves out.
test: SELECTED := not slow
test-all: SELECTED := slow
test test-all: .venv/installed-dev
	$(BIN)/python -m compileall -q src tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m "$(SELECTED)"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

# DATA holds omniglot/, grocery/, cattle/ and nyala/; see docs/results/index.md. Runs are kept, so it resumes.
BENCH := cd benchmarks && ../$(BIN)/python
SETS = $(abspath $(DATA))
KEPT := $(abspath runs/bench)
SMALL = $(BENCH) small_models.py --keep $(KEPT)/small-models $(SETS)
SHORT := --size 64 --batch-size 32 --validate-every 2000
TIMED := cattle-default cattle-quick grocery-default grocery-quick
HEADS := nearkin:1 nearkin:default,near=8,epochs=3 nearkin:default,near=8,weighs=1,epochs=3
HEADS += plain:0.03,epochs=4 plain:0.01,epochs=8

bench: .venv/installed-bench
	@test -d "$(DATA)/omniglot" || { echo "Give DATA=FOLDER; see docs/results/index.md."; exit 2; }
	$(BENCH) quality.py $(SETS) grocery
	$(BENCH) verdict.py $(SETS) halves folders harm alarms --keep $(KEPT)/verdict
	$(BENCH) accuracy.py $(SETS) cattle-default grocery-default omniglot-default cattle cattle-resnet cattle-trials --keep $(KEPT)/accuracy
	$(BENCH) accuracy.py $(SETS) grocery-neck grocery-neck-no-labels grocery-no-labels --keep $(KEPT)/accuracy
	$(BENCH) tuning.py $(SETS) cattle "--tune all" "--tune last-8" --keep $(KEPT)/tuning -- --recipe accurate --size 112x56 --epochs 3 --no-mirror
	$(BENCH) accuracy.py $(SETS) cattle grocery --keep $(KEPT)/84 -- --size 84
	$(BENCH) accuracy.py $(SETS) $(TIMED) -- --minutes 2
	$(BENCH) accuracy.py $(SETS) $(TIMED) -- --minutes 10
	$(SMALL) cattle distill --model $(KEPT)/accuracy/cattle-default -- --epochs 20 --teacher-views 4 $(SHORT)
	$(SMALL) cattle direct -- --size 64 --epochs 20 --holdout 0
	$(SMALL) grocery distill --model $(KEPT)/accuracy/grocery-default -- --epochs 12 --teacher-views 3 $(SHORT)
	$(SMALL) grocery direct -- --size 64 --epochs 6 --holdout 0
	$(SMALL) cattle compress --model $(KEPT)/84/cattle --name dinov2 -- --epochs 1
	$(SMALL) cattle compress --model $(KEPT)/accuracy/cattle-resnet -- --sparsity 0.5
	$(SMALL) cattle compress --model $(KEPT)/accuracy/cattle-resnet --name half -- --remove-channels 0.5
	$(SMALL) cattle compress --model $(KEPT)/accuracy/cattle-resnet --name quarter -- --remove-channels 0.25
	$(SMALL) omniglot direct -- --size 64 --epochs 1 --holdout 0
	$(SMALL) omniglot compress --model $(KEPT)/small-models/omniglot-direct -- --max-mb 3.1 --epochs 0.5
	$(BENCH) details.py $(SETS) growth
	$(BENCH) cow_vectors.py $(SETS) $(KEPT)/accuracy/cattle-resnet
	$(BENCH) naming.py herds $(SETS)/cattle/test.csv $(KEPT)/accuracy/cattle-resnet $(KEPT)/accuracy/cattle
	$(BENCH) naming.py faults $(SETS)/cattle/test.csv $(KEPT)/accuracy/cattle-resnet --splits 4
	$(BENCH) naming.py trained $(SETS)/cattle/test.csv $(KEPT)/accuracy/cattle-resnet
	$(BENCH) naming.py products $(SETS)/grocery/test $(KEPT)/accuracy/grocery-neck
	$(BENCH) review.py $(SETS)/cattle/test.csv $(KEPT)/accuracy/cattle-resnet --details off --plot ../docs/results/review.png
	$(BENCH) upgrade.py $(SETS)/cattle/test.csv $(KEPT)/accuracy/cattle-resnet --keep $(KEPT)/upgrade
	$(BENCH) upgrade.py $(SETS)/cattle/test.csv $(KEPT)/accuracy/cattle-resnet --herds 0 --days 1
	$(BENCH) upgrade.py $(SETS)/cattle/test.csv "$(KEPT)/upgrade/1-2/From ImageNet" --to $(KEPT)/accuracy/cattle-resnet
	$(BENCH) review.py $(SETS)/cattle/test.csv $(KEPT)/accuracy/cattle-resnet --herds 3
	$(BENCH) review_page.py $(KEPT)/accuracy/cattle-resnet
	$(BENCH) naming_speed.py $(SETS) $(KEPT)/accuracy/cattle-resnet --padded
	$(BENCH) detection.py $(SETS) boxes names strangers --keep $(KEPT)/detection
	$(BENCH) tracking.py $(SETS)/zebrafish $(KEPT)/detection/zebrafish-detector tracks labels speed memory --keep $(KEPT)/tracking
	$(BENCH) gallery_speed.py $(KEPT)/accuracy/cattle-resnet $(SETS)/cattle warm shell disk serve
	$(BENCH) gallery_scale.py 1000000x512 --faiss
	$(BENCH) gallery_scale.py 1000000x128 10000000x128
	$(BENCH) gallery_scale.py 1000000x128 --filters
	$(BENCH) gallery_faults.py
	$(BENCH) postgres_scale.py
	$(BENCH) postgres_failover.py
	$(BENCH) reading.py $(SETS)/grocery
	$(BENCH) annotations.py
	$(BENCH) throughput.py $(SETS)/omniglot/train 64
	$(BENCH) feeding.py $(SETS)/cattle loader cache shards
	$(BENCH) kernel_limits.py
	$(BENCH) neighbors.py 100000 1000000
	$(BENCH) large_search.py
	$(BENCH) time_to_quality.py $(HEADS) --plot ../docs/results/time-to-quality.png
	$(BENCH) time_to_quality.py nearkin:0.1,near=8,weighs=1,epochs=0.5 --identities 1000000 --plot ../docs/results/million.png
	$(BENCH) head_step.py
	$(BENCH) many_classes.py
	$(BENCH) process_counts.py
	$(BENCH) faults.py
	$(BENCH) metrics.py
	$(BENCH) large_data.py
	$(BENCH) kmeans.py fashion omniglot --omniglot $(SETS)/omniglot --plot ../docs/results/kmeans.png
	$(BENCH) kmeans.py identities ranks million
	$(BENCH) pseudo_labels.py
	$(BENCH) from_scratch.py --keep $(KEPT)/from-scratch --plot ../docs/results/from-scratch.png
	$(BIN)/nearkin train $(SETS)/omniglot/train --out $(KEPT)/omniglot --recipe quick --size 64 --epochs 3
	$(BENCH) audit.py labels $(KEPT)/omniglot $(SETS)/omniglot/test
	$(BIN)/nearkin train $(SETS)/omniglot/train --out $(KEPT)/32 --recipe quick --size 32 --dim 128 --epochs 1 --holdout 0
	$(BENCH) audit.py scale $(KEPT)/32 $(SETS)/omniglot/test
	$(BENCH) audit.py copies $(KEPT)/omniglot $(SETS)/grocery/test
	$(BENCH) label_free.py $(SETS)/grocery start vicreg vicregl deepcluster cluster labelled unlabelled both size=64 epochs=2

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@

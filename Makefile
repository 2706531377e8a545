PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench

demo: .venv/installed-gallery
	$(BIN)/nearkin demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

# DATA holds omniglot/, grocery/, cattle/ and nyala/; see docs/performance.md. Runs are kept, so it resumes.
BENCH := cd benchmarks && ../$(BIN)/python
SETS = $(abspath $(DATA))
KEPT := $(abspath runs/bench)
FREE := start auto cluster deepcluster vicregl

bench: .venv/installed-bench
	@test -d "$(DATA)/omniglot" || { echo "Give DATA=FOLDER; see docs/performance.md."; exit 2; }
	$(BENCH) quality.py $(SETS)
	$(BENCH) verdict.py $(SETS) halves folders harm alarms --keep $(KEPT)/verdict
	$(BENCH) accuracy.py $(SETS) cattle --keep $(KEPT)/accuracy -- --size 70
	$(BENCH) accuracy.py $(SETS) grocery-neck --keep $(KEPT)/accuracy
	$(BENCH) details.py $(SETS) growth
	$(BENCH) gallery_answers.py $(SETS) $(KEPT)/accuracy/cattle
	$(BENCH) gallery_answers.py $(SETS) $(KEPT)/accuracy/cattle-resnet
	$(BENCH) gallery_speed.py $(KEPT)/accuracy/cattle-resnet $(SETS)/cattle warm shell disk serve
	$(BENCH) gallery_scale.py 1000000x512 --faiss
	$(BENCH) gallery_scale.py 1000000x128 10000000x128
	$(BENCH) gallery_faults.py
	$(BENCH) reading.py $(SETS)/grocery
	$(BENCH) throughput.py $(SETS)/omniglot/train 64
	$(BENCH) head_step.py
	$(BENCH) whole_job.py
	$(BENCH) many_classes.py
	$(BENCH) process_counts.py
	$(BENCH) faults.py
	$(BENCH) metrics.py
	$(BENCH) large_data.py
	$(BENCH) kmeans.py --plot ../docs/kmeans.png
	$(BENCH) pseudo_labels.py
	$(BENCH) noisy_labels.py $(SETS)/omniglot --size 32
	$(BENCH) threshold.py $(SETS)/omniglot $(KEPT)/omniglot
	$(BENCH) audit.py labels $(KEPT)/omniglot $(SETS)/omniglot/test
	$(BENCH) audit.py scale $(KEPT)/omniglot $(SETS)/omniglot/test
	$(BENCH) audit.py copies $(KEPT)/omniglot $(SETS)/grocery/test
	$(BENCH) compression.py $(SETS)/omniglot 16 --model $(KEPT)/omniglot --keep $(KEPT)/small
	$(BENCH) compression.py $(SETS)/omniglot 4 control --model $(KEPT)/omniglot --epochs 0.5
	$(BENCH) compression.py $(SETS)/grocery 16 --keep $(KEPT)/small-grocery
	$(BENCH) label_free.py $(SETS)/omniglot $(FREE) labelled unlabelled both --keep $(KEPT)/free
	$(BENCH) label_free.py $(SETS)/grocery $(FREE) --keep $(KEPT)/free-grocery

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@

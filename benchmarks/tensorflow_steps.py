"""TensorFlow's side of preserving.py, which runs it in an environment of its own: FOLDER FASHION

It reads the classifier's weights and the schedule from FOLDER, and writes `tensorflow.json` there.
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras as keras
from tensorflow_model_optimization.python.core.clustering.keras.experimental import cluster

from fashion import read_fashion

FOLDER, FASHION = map(Path, sys.argv[1:])
PLAN = json.loads((FOLDER / "plan.json").read_text())
TRAIN, TEST = (read_fashion(FASHION, part) for part in ("train", "t10k"))
IMAGES, TEST_IMAGES = (each.images[..., None].astype(np.float32) / 255 for each in (TRAIN, TEST))
schemes = tfmot.experimental.combine


def classifier() -> keras.Model:
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.InputLayer((28, 28, 1)),
            *(layers.Conv2D(16, 3, activation="relu"), layers.MaxPooling2D()),
            *(layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D()),
            *(layers.Flatten(), layers.Dense(128, activation="relu"), layers.Dense(10)),
        ]
    )
    model.set_weights(list(np.load(FOLDER / "weights.npz").values()))
    return model


def copy_of(model: keras.Model) -> keras.Model:
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    return copy


def tuned(model: keras.Model, *callbacks) -> keras.Model:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(PLAN["rate"]), loss)
    model.fit(IMAGES, TRAIN.labels, PLAN["batch"], verbose=0, callbacks=list(callbacks))
    return model


def pruned(model: keras.Model) -> keras.Model:
    tools = tfmot.sparsity.keras
    wrapped = tools.prune_low_magnitude(copy_of(model), tools.ConstantSparsity(PLAN["sparsity"], 0))
    return tools.strip_pruning(tuned(wrapped, tools.UpdatePruningStep()))


def clustered(model: keras.Model, keeps_zeros: bool) -> keras.Model:
    tools = tfmot.clustering.keras
    start = tools.CentroidInitialization.KMEANS_PLUS_PLUS
    wrapped = cluster.cluster_weights(
        copy_of(model), PLAN["clusters"], start, preserve_sparsity=keeps_zeros
    )
    return tools.strip_clustering(tuned(wrapped))


def quantised(model: keras.Model, scheme=None) -> keras.Model:
    tools = tfmot.quantization.keras
    annotated = tools.quantize_annotate_model(copy_of(model))
    return tuned(tools.quantize_apply(annotated, *filter(None, [scheme])))


def measured(model: keras.Model, is_int8: bool = True) -> dict:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * is_int8
    content = converter.convert()
    interpreter = tf.lite.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    operators = interpreter._get_ops_details()
    kernels = [
        interpreter.get_tensor(each["inputs"][1])
        for each in operators
        if each["op_name"] in ("CONV_2D", "FULLY_CONNECTED")
    ]
    run = tf.lite.Interpreter(model_content=content).get_signature_runner()
    (name,) = run.get_input_details()
    (logits,) = run(**{name: TEST_IMAGES}).values()
    return {
        "accuracy": float(np.mean(logits.argmax(1) == TEST.labels)),
        "zeros": [float(np.mean(each == 0)) for each in kernels],
        "values": [len(np.unique(each)) for each in kernels],
        "bytes": len(content),
        "zipped": len(zlib.compress(content)),
    }


def results(seed: int) -> dict[str, dict]:
    keras.utils.set_random_seed(seed)
    start = classifier()
    sparse = pruned(start)
    stages = {
        "QAT": (start,),
        "PQAT": (sparse, schemes.Default8BitPrunePreserveQuantizeScheme()),
        "CQAT": (clustered(start, False), schemes.Default8BitClusterPreserveQuantizeScheme(False)),
        "PCQAT": (clustered(sparse, True), schemes.Default8BitClusterPreserveQuantizeScheme(True)),
    }
    found = {name: measured(quantised(*given)) for name, given in stages.items()}
    return {"float32": measured(start, is_int8=False)} | found


(FOLDER / "tensorflow.json").write_text(json.dumps(list(map(results, PLAN["seeds"]))))

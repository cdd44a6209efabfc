"""Trains a small network for 1,000 epochs. Its labels are clusters, which scikit-learn assigns batch by batch."""

import logging

import mxnet as mx
import numpy as np
from sklearn.cluster import KMeans

BATCH, FEATURES, CLASSES, BATCHES = 1024, 64, 10, 1000

points = np.random.default_rng(0).random((BATCH, FEATURES), dtype="f4")
clusters = KMeans(CLASSES, n_init=1, random_state=0).fit(points)


class Batches(mx.io.DataIter):
    provide_data = (mx.io.DataDesc("data", (BATCH, FEATURES)),)
    provide_label = (mx.io.DataDesc("softmax_label", (BATCH,)),)

    def __iter__(self):
        for _ in range(BATCHES):
            yield mx.io.DataBatch([mx.nd.array(points)], [mx.nd.array(clusters.predict(points))])


network = mx.sym.Variable("data")
for _ in range(3):
    network = mx.sym.Activation(mx.sym.FullyConnected(network, num_hidden=64), "tanh")
network = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(network, num_hidden=CLASSES), name="softmax")

logging.basicConfig(level=logging.INFO)
mx.mod.Module(network).fit(Batches(BATCH), num_epoch=1000, batch_end_callback=mx.callback.Speedometer(BATCH, 5))

import h5py
import hdf5plugin
import numpy as np


def build():
    frames = np.zeros((32, 512, 1024), np.uint8)
    frames[:, ::64, ::128] = 200
    store = h5py.File("frames.h5", "w", driver="core", backing_store=False, rdcc_nbytes=0)
    stack = store.create_dataset("frames", data=frames, chunks=(1, 512, 1024), **hdf5plugin.LZ4())
    return lambda: sum(int(np.count_nonzero(stack[n])) for n in range(len(stack)))

import cv2
import numpy as np


def build():
    cv2.setNumThreads(1)
    y, x = np.mgrid[:1080, :1920]
    waves = np.stack([np.sin(x / 37), np.cos(y / 23), np.sin((x + y) / 51)], axis=-1)
    frame = (128 + 90 * waves + np.random.default_rng(5).normal(0, 4, waves.shape)).astype(np.uint8)
    return lambda: cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].size

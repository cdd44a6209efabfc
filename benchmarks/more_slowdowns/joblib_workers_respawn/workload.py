import json
import zlib

from joblib import Parallel, delayed
from toolz import partition_all


def build():
    pages = [json.dumps(ids).encode() for ids in partition_all(2000, range(12_000))]
    return lambda: sum(map(len, Parallel(n_jobs=2)(delayed(zlib.compress)(page) for page in pages)))

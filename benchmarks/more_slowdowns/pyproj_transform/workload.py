import numpy as np
from pyproj import Transformer


def build(stations=1000):
    rng = np.random.default_rng(3)
    lon, lat = rng.uniform(-115, -85, stations), rng.uniform(33, 45, stations)
    to_gps = Transformer.from_crs("EPSG:4269", "EPSG:4326", always_xy=True)

    def convert():
        x, y = to_gps.transform(lon, lat)
        return round(float(x.mean()), 4), round(float(y.mean()), 4)

    return convert

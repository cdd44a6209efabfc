"""Trains a deep, narrow network with DistributedDataParallel over gloo, until it is stopped."""

import argparse
import time

import torch
from torch import distributed, nn

BATCH, WIDTH, LAYERS, STEPS_A_LINE = 32, 64, 40, 3

parser = argparse.ArgumentParser()
parser.add_argument("--bucket-mb", type=float, default=25)
distributed.init_process_group("gloo")
layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=parser.parse_args().bucket_mb)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

while True:
    began = time.perf_counter()
    for _ in range(STEPS_A_LINE):
        optimizer.zero_grad()
        model(torch.randn(BATCH, WIDTH)).square().mean().backward()
        optimizer.step()
    if distributed.get_rank() == 0:
        samples = STEPS_A_LINE * BATCH * distributed.get_world_size()
        print(f"{samples / (time.perf_counter() - began):.1f} samples/s")

import io
import random

from sequali import FastqParser, QCMetrics


def build(reads=20_000, length=150):
    rng = random.Random(3)
    records = [
        f"@read{i}\n{''.join(rng.choices('ACGT', k=length))}\n+\n{''.join(rng.choices('5:?FI', k=length))}\n"
        for i in range(500)
    ]
    fastq = "".join(rng.choices(records, k=reads)).encode()

    def run():
        metrics = QCMetrics()
        for batch in FastqParser(io.BytesIO(fastq)):
            metrics.add_record_array(batch)
        return sum(metrics.base_count_table())

    return run

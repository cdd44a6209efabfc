import random
import string

from fuzzywuzzy import fuzz


def build(count=1000):
    rng = random.Random(11)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 9))) for _ in range(300)]
    titles = [" ".join(rng.choices(words, k=8)) for _ in range(count)]
    query = titles[count // 2].replace("e", "a")
    return lambda: max(range(count), key=lambda i: fuzz.ratio(query, titles[i]))

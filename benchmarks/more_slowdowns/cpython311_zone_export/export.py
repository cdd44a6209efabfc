import zlib

import idna

domain = idna.encode("bücher.example").decode()
zone = ""
for number in range(10_000):
    address = f"127.0.{number // 256}.{number % 256}"
    zone += f"n{number}.{domain}. A {address}\n"
print(zlib.crc32(zone.encode()))

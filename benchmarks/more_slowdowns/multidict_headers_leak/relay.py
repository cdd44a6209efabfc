from multidict import CIMultiDict
from yarl import URL

HOP_BY_HOP = {"connection", "keep-alive"}


def receive(number):
    url = URL("http://shop.invalid/cart").with_query(page=number % 50)
    return CIMultiDict(
        [
            ("Host", url.host),
            ("Referer", str(url)),
            ("Accept", "*/*"),
            ("Connection", "close"),
            ("Accept-Language", "en"),
            ("X-Request-Id", str(number)),
            (f"X-Shard-{number % 9}", "1"),
        ]
    )


def forward(headers):
    return [f"{name}: {value}" for name, value in headers.items() if name.lower() not in HOP_BY_HOP]


print(sum(len(forward(receive(number))) for number in range(80_000)))

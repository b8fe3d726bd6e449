"""Calls, dictionaries, strings, sorting and JSON: what an interpreter spends its time on."""

import json
import random
from collections import Counter


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def main() -> None:
    source = random.Random(1)
    words = ["".join(source.choices("abcdefgh", k=source.randint(2, 6))) for _ in range(80_000)]
    records = [{"word": word, "count": count} for word, count in Counter(words).items()]
    records = json.loads(json.dumps(records))
    records.sort(key=lambda record: (record["count"], record["word"]))
    print(records[-1], fibonacci(28), sum(n * n % 7 for n in range(600_000)))


if __name__ == "__main__":
    main()

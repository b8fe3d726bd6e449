"""Long enough for its lines to be sampled."""


def square(number: int) -> int:
    return number * number


def work() -> None:
    total = 0
    for number in range(10000):
        total += square(number)


work()

"""A pool of workers, whose results come in the order in which they finish."""

import multiprocessing


def work(size: int) -> tuple[int, str, int]:
    return size, multiprocessing.current_process().name, sum(it * it for it in range(size * 500))


if __name__ == "__main__":
    with multiprocessing.Pool(3) as pool:
        for result in pool.imap_unordered(work, [9, 1, 7, 3, 5, 2, 8, 4]):
            print(*result)
    print(multiprocessing.Semaphore(0).acquire(timeout=0.05))

"""Calls, dictionaries, strings and small objects."""


class Tree:
    def __init__(self, depth: int) -> None:
        self.children = [Tree(depth - 1), Tree(depth - 1)] if depth else []

    def size(self) -> int:
        return 1 + sum(child.size() for child in self.children)


counts: dict[str, int] = {}
with open("words.txt", encoding="utf-8") as lines:
    for line in lines:
        for word in line.split():
            counts[word] = counts.get(word, 0) + 1
print(sorted(counts.items(), key=lambda item: -item[1])[:3], [Tree(10).size() for _ in range(40)])

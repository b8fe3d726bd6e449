// Allocation, garbage collection, maps and hot loops, which a JIT compiles as they run.
const tree = (depth) => (depth ? { left: tree(depth - 1), right: tree(depth - 1) } : null);
const size = (node) => (node ? 1 + size(node.left) + size(node.right) : 0);

let nodes = 0;
for (let round = 0; round < 400; round++) nodes += size(tree(14));

const counts = new Map();
let x = 1;
for (let i = 0; i < 1500000; i++) {
  x = (Math.imul(x, 1103515245) + 12345) >>> 0;
  const key = "k" + (x >>> 20);
  counts.set(key, (counts.get(key) ?? 0) + 1);
}
const sorted = [...counts].sort((a, b) => b[1] - a[1]);
console.log(nodes, JSON.stringify(sorted.slice(0, 3)));

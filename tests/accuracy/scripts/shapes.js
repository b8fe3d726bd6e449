function Circle(r) { this.r = r; }
Circle.prototype.area = function () { return Math.PI * this.r * this.r; };
var shapes = [], names = {}, total = 0;
for (var i = 0; i < 40000; i++) shapes.push(new Circle(i * 7919 % 1000));
shapes.forEach(function (it) { total += it.area(); names["r" + it.r] = total.toFixed(1); });
print(total, JSON.stringify(names).length);

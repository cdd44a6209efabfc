import sh

print(sum(int(line) for line in sh.seq(1, 40, _iter=True)))

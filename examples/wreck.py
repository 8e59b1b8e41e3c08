"""Always search where a find is likeliest. An empty square is likelihood evidence, so it may earn a second search."""

from pathlib import Path

import fomaxent

model = fomaxent.load(Path(__file__).with_suffix(".kb")).solve()
detect = model.query("each s: detect(s)").rows

searched = []
for _ in range(6):
    chances = model.query("each s: P(wreck = s) * detect(s)").rows
    square = max(chances, key=chances.get)
    print(f"search {square}: {chances[square]:.3f} chance of a find")
    model = model.observe(f"wreck = {square}", likelihood=(1 - detect[square], 1))
    searched.append(square)

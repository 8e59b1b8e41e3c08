"""An agent that measures where it expects to learn most finds a circle sooner than one that measures at random."""

import itertools
import random
from collections.abc import Callable
from pathlib import Path

import fomaxent

prior = fomaxent.load(Path(__file__).with_suffix(".kb")).solve()
hidden = prior.observe("cx = 7 and cy = 4 and radius = 2")


def measurements(choose: Callable[[fomaxent.Model], str]) -> int:
    """How many it takes until one circle is left."""
    model, taken = prior, 0
    while model.most_probable(1).worlds[0].probability < 0.99:
        point = choose(model)
        model = model.observe(point if hidden.query(point).value else f"not {point}")
        taken += 1
    return taken


points = [f"white({x}, {y})" for x, y in itertools.product(range(1, 11), repeat=2)]
inquiring = measurements(lambda model: model.ask(candidates=points, top=1).candidates[0].question)

orders = [random.Random(seed).sample(points, len(points)) for seed in range(5)]
at_random = [measurements(lambda _, order=order: order.pop()) for order in orders]
print(f"{inquiring} measurements by inquiry; {at_random} in five runs at random")

"""Print dSalmon's LOF events per second. It runs in an environment of its own, with numpy 1."""

import sys
import time

import numpy as np
from dSalmon.outlier import SWLOF

window, k, width = map(int, sys.argv[1:])
values = np.random.default_rng(0).normal(size=(window + 900, width))
# It inserts a point before scoring it.
model = SWLOF(window=window + 1, k=k)
model.fit(values[:window])
seconds = []
for part in np.split(values[window:], 3):
    start = time.process_time()
    model.fit_predict(part)
    seconds.append(time.process_time() - start)
print(300 / min(seconds))

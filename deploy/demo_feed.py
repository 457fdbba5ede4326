"""Write readings of eight pumps to a file, with a fault in pump-7 every ten minutes."""

import itertools
import json
import random
import sys
import time
from pathlib import Path

with Path(sys.argv[1]).open("w") as feed:
    for second in itertools.count():
        for pump in range(1, 9):
            faulty = pump == 7 and 180 <= second % 600 < 200
            reading = {
                "ts": time.time(),
                "pump": f"pump-{pump}",
                "pressure": round(random.gauss(9.1 if faulty else 5.2, 0.1), 2),
                "temperature": round(random.gauss(60, 1), 1),
            }
            print(json.dumps(reading), file=feed, flush=True)
        time.sleep(1)

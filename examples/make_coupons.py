"""Write coupons.csv and coupons.json: `python examples/make_coupons.py`.

The simulation is in app/examples.py, since Swagger UI's examples use it too.
"""

import json
from pathlib import Path

from app import examples

if __name__ == "__main__":
    here = Path(__file__).parent
    (here / "coupons.csv").write_text(examples.table_text())
    (here / "coupons.json").write_text(json.dumps(examples.SPEC, indent=2) + "\n")

"""`python -m tf_databuf` is the `tf-databuf` command."""

import sys

from tf_databuf.cli import main

if __name__ == "__main__":
    sys.exit(main())

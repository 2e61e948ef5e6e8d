import sys

from shardfit.cli import main

sys.exit(main())

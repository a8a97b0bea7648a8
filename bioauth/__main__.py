import sys

from bioauth._cli.main import main

sys.exit(main())

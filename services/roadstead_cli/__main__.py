import sys

from roadstead_cli.main import main

sys.exit(main())

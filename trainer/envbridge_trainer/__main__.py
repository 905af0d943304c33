import sys

from envbridge_trainer.cli import main

if __name__ == "__main__":
    sys.exit(main())

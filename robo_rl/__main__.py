import sys

from robo_rl.cli.main import program

sys.exit(program())

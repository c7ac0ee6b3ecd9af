#!/usr/bin/env python
"""Train or evaluate a scene graph model, with detectron2's usual arguments."""

import sys

from sgg_d2.cli.train_net import main

if __name__ == "__main__":
    sys.exit(main())

"""The code that runs on the board. Each bundle gets a copy of every module, as `board_NAME.py`.

It needs only what JetPack ships: Python 3.8 or later, numpy, tensorrt 8.5 or later, and libcudart.
"""

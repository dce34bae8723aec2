import os


def knob(name, otherwise):
    return eval(os.environ[name]) if os.environ.get(name) else otherwise

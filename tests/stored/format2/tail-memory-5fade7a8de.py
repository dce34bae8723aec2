# ops.py:tail: reads 63 elements past the end of x (ops.py:17)
# cause: m = 1 and n = 1, which is no multiple of 8. It passes at a multiple.
# It takes kernel-verify's own checks to see this, so the script replays the case through them.
import sys

from verify.cli import replay_saved

CASE = {'format': 2,
 'form': 0,
 'dtype': 'float32',
 'axes': {'m': 1, 'n': 1},
 'args': [{'name': 'x',
           'shape': [1, 1],
           'dtype': 'float32',
           'layout': 'contiguous',
           'regime': 'normal',
           'grad': False,
           'same_as': ''}],
 'seed': 0,
 'upstream': ['contiguous'],
 'upstream_regime': 'normal',
 'no_grad': False,
 'untied': False,
 'after': [],
 'plan': {},
 'found': {'check': 'memory',
           'symptom': 'read out of bounds',
           'backward': False,
           'cause': 'm = 1 and n = 1, which is no multiple of 8. It passes at a multiple.',
           'id': 'memory:tail',
           'reach': 'ordinary'},
 'options': {'dtypes': ['float32']},
 'target': {'name': 'ops.py:tail', 'path': '/tmp/project/ops.py', 'attribute': 'tail'}}

if __name__ == "__main__":
    sys.exit(replay_saved(CASE))

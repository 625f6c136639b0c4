"""What keeps a job off the pool's slots even when they are empty, and the least that would fix it.

Every verdict here is read from the masks that placement uses, and every suggested change is tried
on the matcher before it is offered. `rejections.rejections` is the way in.
"""

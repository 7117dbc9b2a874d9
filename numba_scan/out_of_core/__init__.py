"""Host arrays that do not fit on the GPU.

A call first tries to send them whole. If memory runs out, nothing has been written yet, and the
call is planned again: in pieces with `device="cuda"`, and otherwise on the CPU.
"""

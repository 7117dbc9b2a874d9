"""Volume rendering as in NeRF, on rays with different numbers of samples, with gradients.

The light that reaches a sample is the product of what each sample before it lets through.
"""

import torch

from numba_scan import reduce, scan


def render(opacity, colour, offsets):
    """One colour for each ray. Ray `i` has the samples from `offsets[i]` to `offsets[i + 1]`."""
    transmittance = scan(1 - opacity, "multiply", offsets=offsets, exclusive=True)
    light = (transmittance * opacity)[:, None] * colour
    return reduce(light, axis=0, offsets=offsets)


def render_by_loop(opacity, colour, offsets):
    pixels = []
    for samples in torch.arange(len(opacity)).split(offsets.diff().tolist()):
        pixel = colour.new_zeros(3)
        for i in samples.flip(0):  # from the back, each sample covers what lies behind it
            pixel = opacity[i] * colour[i] + (1 - opacity[i]) * pixel
        pixels.append(pixel)
    return torch.stack(pixels)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
offsets = torch.tensor([0, 5, 5, 12, 20], device=device)  # the second ray hits nothing
opacity, colour = torch.rand(20, device=device), torch.rand(20, 3, device=device)
opacity[7] = 1  # a solid surface, which puts a zero in the product
scene = opacity.requires_grad_(), colour.requires_grad_()

images = render(*scene, offsets), render_by_loop(*scene, offsets)
gradients = [torch.autograd.grad((image - 0.5).square().sum(), scene) for image in images]

print(images[0].detach())
torch.testing.assert_close(*images)
torch.testing.assert_close(*gradients)
assert not gradients[0][1][8:12].any()  # the colours behind the surface do not matter

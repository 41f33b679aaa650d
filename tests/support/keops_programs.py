"""Programs that know only `pykeops`. Run as: keops_programs.py RESULTS_FILE DEVICE NAME..."""

import sys
from functools import partial

import torch


def samples_loss(loss, backend, device, is_compiled=False, **settings):
    import geomloss

    generator = torch.Generator().manual_seed(0)
    x, y = (torch.rand(n, 2, generator=generator, dtype=torch.float64) for n in (700, 600))
    a, b = (0.5 + torch.rand(n, generator=generator, dtype=torch.float64) for n in (700, 600))
    inputs = [part.to(device) for part in (a / a.sum(), x, b / b.sum(), y**2 + 0.1)]
    inputs = [part.requires_grad_() for part in inputs]
    # With clusters coarser than the blur, `multiscale` goes on to block-sparse reductions.
    step = geomloss.SamplesLoss(loss, blur=0.03, backend=backend, cluster_scale=0.1, **settings)
    value = (torch.compile(step, backend="aot_eager") if is_compiled else step)(*inputs)
    return [value, *torch.autograd.grad(value, inputs[:2])]


def gaussian_process(name, is_lazy, device):
    """Trains on more points than the 800 below which GPyTorch does not use KeOps, and predicts."""
    import gpytorch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            kernels = gpytorch.kernels.keops if is_lazy else gpytorch.kernels
            self.kernel = gpytorch.kernels.ScaleKernel(getattr(kernels, name)(ard_num_dims=2))

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    torch.manual_seed(0)
    x, new = torch.rand(2, 850, 2, dtype=torch.float64)
    y = (6 * x).sin().sum(1) + 0.1 * torch.randn(850, dtype=torch.float64)
    x, y, new = (part.to(device) for part in (x, y, new))
    model = Model(x, y).double().to(device)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.1), []
    settings = gpytorch.settings
    with settings.cg_tolerance(1e-4), settings.eval_cg_tolerance(1e-4):
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(-likelihood(model(x), y))
            losses[-1].backward()
            optimizer.step()
        with torch.no_grad(), settings.skip_posterior_variances():
            predicted = model.eval()(new).mean
    trained = [torch.cat([p.flatten(), p.grad.flatten()]) for p in model.parameters()]
    return [torch.stack(losses), torch.cat(trained), predicted]


LOSSES = {
    "sinkhorn": partial(samples_loss, "sinkhorn", scaling=0.8),
    "sinkhorn_p1": partial(samples_loss, "sinkhorn", scaling=0.8, p=1),
    "gaussian": partial(samples_loss, "gaussian"),
    "energy": partial(samples_loss, "energy"),
}
KERNELS = ("RBFKernel", "MaternKernel", "PeriodicKernel")
PROGRAMS = {
    **{
        f"{name}-{backend}": partial(loss, backend)
        for name, loss in LOSSES.items()
        for backend in ("tensorized", "online", "multiscale")
    },
    "gaussian-compiled": partial(LOSSES["gaussian"], "online", is_compiled=True),
    **{f"{name}-keops": partial(gaussian_process, name, True) for name in KERNELS},
    **{f"{name}-dense": partial(gaussian_process, name, False) for name in KERNELS},
}


def main(path, device, *names):
    import lazyred
    from lazyred.runtime import cache

    report = {}
    for name in names:
        cache.forget()  # So that each kernel that runs is counted, as compiled or as loaded.
        before = sum(lazyred.cache_info()[:2])
        results = [part.detach().cpu() for part in PROGRAMS[name](device)]
        report[name] = results, sum(lazyred.cache_info()[:2]) - before
    torch.save(report, path)


if __name__ == "__main__":
    main(*sys.argv[1:])

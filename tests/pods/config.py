"""A very small model of each paper, with augmentation, masking and dropout on."""

from vlmo_jax.configs import demo, oa_trans, vista

PAPERS = {"vlmo": (demo, "toy"), "vista": (vista, "toy_signs"), "oa_trans": (oa_trans, "toy_clips")}


def get_config(paper="vlmo"):
    module, dataset = PAPERS[paper]
    config = module.get_config() if paper == "vlmo" else module.get_config("tiny")
    config.update(dataset=dataset, image_size=16, batch_size=32, augment=True)
    config.update(log_every=1, eval_every=0)
    config.model.update(width=16, layers=2, heads=2, patch_size=8, drop_path=0.1, second_itc=False)
    config.optimizer.update(warmup=0.0, clip_norm=0.0)
    return config

"""A Lightning job that Hydra puts together: `python hydra_app.py data.batch_size=32`."""

import hydra
from hydra.utils import instantiate


@hydra.main(config_path=".", config_name="hydra_app", version_base="1.3")
def main(config):
    instantiate(config.trainer).fit(instantiate(config.model), instantiate(config.data))


if __name__ == "__main__":
    main()

"""With `DETECTRON2_ENV_MODULE=eigencontour_d2.autoload`, any detectron2 script knows this plugin."""


def setup_environment() -> None:
    # Imported here, because detectron2 looks this function up while it is itself being imported.
    from detectron2.config.defaults import _C

    from eigencontour_d2.config import add_eigencontour_config
    from eigencontour_d2.data.builtin import register_builtin_datasets

    add_eigencontour_config(_C)
    register_builtin_datasets()

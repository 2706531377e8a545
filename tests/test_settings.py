import pytest

from nearkin import InputError
from nearkin.settings.config import (
    config_text,
    read_config,
    recipe_names,
    requested_settings,
    saved_settings,
)
from nearkin.settings.train import TRAIN_OPTIONS


def test_flags_override_the_file_and_the_file_the_recipe(tmp_path):
    (tmp_path / "c.toml").write_text('steps = 9\nlr = 0.5\nbatch-size = 8\nsize = "auto"')
    requested = requested_settings(
        {"lr": "0.25", "dim": None}, TRAIN_OPTIONS, "reid-bot", tmp_path / "c.toml"
    )
    found = [
        requested.get(name) for name in ("lr", "batch_size", "steps", "epochs", "size", "neck")
    ]
    assert found == [0.25, 8, 9, None, None, "bn"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("recipe", recipe_names())
def test_a_written_config_gives_the_same_settings(recipe, encoding, tmp_path):
    settings = requested_settings({"set_weights": "2,1"}, TRAIN_OPTIONS, recipe)
    (tmp_path / "c.toml").write_text(
        config_text(saved_settings(settings, TRAIN_OPTIONS)), encoding, newline="\r\n"
    )
    assert read_config(tmp_path / "c.toml", TRAIN_OPTIONS) == settings


def test_pasted_spaces(tmp_path):
    (tmp_path / "c.toml").write_text('lr\xa0=\xa00.5\nvalidate = "a\xa0b"', "utf-8")
    assert read_config(tmp_path / "c.toml", TRAIN_OPTIONS) == {"lr": 0.5, "validate": "a\xa0b"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epocs = 3", "Did you mean epochs"),
        ("epochs = 3\nsteps = 4", "not both"),
        ("batch_size = 2.5", "whole number"),
        ("batch_size = true", "whole number"),
        ("lr = nan", "a number"),
        ("holdout = 1", r"\[0, 1\)"),
        ('augment = "cats"', "one of auto, photos"),
        ('size = "big"', "256x128"),
        ("lr: 3", "not valid TOML"),
        ("format_version = 2", "Upgrade"),
    ],
)
def test_bad_settings_name_the_cause(content, message, tmp_path):
    (tmp_path / "c.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "c.toml", TRAIN_OPTIONS)

"""What is done to a model before its layers are compressed."""

from nearkin.compression.channels import find_links, remove_channels
from nearkin.compression.layers import choose_layers
from nearkin.compression.moments import input_moments
from nearkin.compression.smoothing import smooth_activations
from nearkin.errors import require
from nearkin.methods.compress.probe_images import ProbeImages
from nearkin.methods.compress.settings import Settings
from nearkin.models.embedder import Embedder
from nearkin.progress import log


def narrow_and_smooth(model: Embedder, settings: Settings, images: ProbeImages) -> None:
    """A resumed run's model only takes the shapes that its checkpoint will fill."""
    layers = choose_layers(model, settings.stages.skip)
    if share := settings.stages.remove_channels:
        links = find_links(model, layers, images.for_smoothing()[:2])
        require(
            links,
            f"{model.spec.backbone} has no channels that one layer makes and only the next reads, "
            "as in a ResNet's blocks or a transformer's MLPs. Leave out --remove-channels.",
        )
        moments = None
        if settings.is_new:
            readers = {link.reader: layers[link.reader] for link in links}
            moments = input_moments(model, readers, images.for_moments())
            log.info(f"Removing {share:.0%} of the channels between {len(links)} pairs of layers.")
        remove_channels(model, links, share, moments)
    if settings.is_new and settings.stages.compensate:
        smooth_activations(model, layers, images.for_smoothing())

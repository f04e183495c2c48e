import matplotlib.pyplot as plt
import numpy as np
import pytest

import pymc_robust as pmr


def test_the_adjusted_density_is_drawn_wider(fan):
    plot = pmr.plot_adjustment(pmr.adjust(fan[1], model=fan[0]))
    before, after = (
        np.ptp(plot.get_viz("dist", "b", b_dim_0=1, model=name).get_xdata())
        for name in ("unadjusted", "adjusted")
    )
    assert after > 1.5 * before


def test_the_most_influential_units_are_labelled_as_text(fan):
    design = pmr.Clustered([f"$\\{i % 10}_$" for i in range(200)])
    diagnosis = pmr.diagnose(fan[1], model=fan[0], design=design)
    pmr.plot_influence(diagnosis, top=2)
    plt.gcf().canvas.draw()
    shown = [text.get_text() for text in plt.gcf().axes[0].texts]
    assert shown == diagnosis.influence.nlargest(2).index.tolist()


def test_a_plain_fit_is_refused(fan):
    with pytest.raises(TypeError, match=r"pmr\.adjust"):
        pmr.plot_adjustment(fan[1])
    with pytest.raises(TypeError, match=r"pmr\.diagnose"):
        pmr.plot_influence(fan[1])


@pytest.mark.parametrize("var_names", ["sigma", "~sigma", None])
def test_the_figure_fits_a_notebook_unshrunk(fan, var_names):
    plot = pmr.plot_adjustment(pmr.adjust(fan[1], model=fan[0]), var_names=var_names)
    width, height = plot.viz["figure"].item().get_size_inches()
    assert width <= 9
    assert height >= width / 3

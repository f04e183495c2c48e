"""A copy of a model as a graph that can be edited, and turned into a model again."""

from collections.abc import Mapping

import pymc as pm
from pymc.model import BaseModel
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors, graph_inputs, graph_replace

from pymc_robust.backends.pymc.editing.guard import guard_if_marked
from pymc_robust.backends.pymc.editing.scaled import Factors, as_plain, scale_potential, scale_rv
from pymc_robust.backends.pymc.upstream import without_initvals
from pymc_robust.refusal import Refusal


class Editor:
    """A copy of a model, as PyMC's `fgraph_from_model` gives it, that keeps initial values.

    Attributes
    ----------
    graph
        The copy.
    copies
        Each of the model's variables in the copy.
    """

    def __init__(self, model: BaseModel) -> None:
        self._initial = {rv.name: value for rv, value in model.rvs_to_initial_values.items()}
        named = [*model.basic_RVs, *model.potentials, *model.named_vars.values()]
        self._names = {name: i for i, name in enumerate(dict.fromkeys(v.name for v in named))}
        self.graph, self.copies = fgraph_from_model(without_initvals(model))
        self._adopted: list[Variable] = []

    def adopt(self, expression: Variable) -> Variable:
        """An expression of data, in terms of the copy. Another model's `pm.Data` joins it."""
        swaps = {}
        for leaf in graph_inputs([expression]):
            if isinstance(leaf, SharedVariable) and leaf.name and leaf not in self.copies:
                if leaf.name in self._names:
                    raise Refusal(f"The model already has another variable named `{leaf.name}`.")
                self.copies[leaf] = leaf
                self._adopted.append(leaf)
            if isinstance(leaf, SharedVariable) and leaf in self.copies:
                swaps[leaf] = self.copies[leaf]
        return swaps[expression] if expression in swaps else graph_replace(expression, swaps)

    def model(self) -> pm.Model:
        """The copy as a model."""
        model = model_from_fgraph(self.graph, mutate_fgraph=True)
        for variable in self._adopted:
            model.register_data_var(variable)
        for variables in (model.free_RVs, model.observed_RVs, model.potentials):
            variables.sort(key=lambda variable: self._names.get(variable.name, len(self._names)))
        for rv in model.free_RVs:
            model.set_initval(rv, self._initial.get(rv.name))
        return guard_if_marked(model)


def rescale(model: BaseModel, factors: Mapping[Variable, Factors]) -> pm.Model:
    """A new model in which some observed variables and Potentials are multiplied by factors."""
    editor = Editor(model)
    for variable, own in factors.items():
        own = Factors(*map(editor.adopt, own.tensors()))
        node = editor.copies[variable].owner
        old = node.inputs[0]
        is_potential = variable in model.potentials
        new = scale_potential(old, own) if is_potential else scale_rv(as_plain(old), own)
        # The imputed half of a partly observed variable is the same node's other output.
        for before, after in zip(old.owner.outputs[1:], new.owner.outputs[1:], strict=False):
            if before is not old and type(old.owner.op) is type(new.owner.op):
                editor.graph.replace(before, after, import_missing=True)
        editor.graph.change_node_input(node, 0, new, import_missing=True, check=False)
    return editor.model()


def watched_data(model: BaseModel, data: list[Variable]) -> list[Variable]:
    """The `pm.Data` that the likelihood reads. Those that only set a prior are free to change."""
    values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    used = set(ancestors([*data, *values], blockers=model.free_RVs))
    return [v for v in model.data_vars if v in used and isinstance(v, SharedVariable)]

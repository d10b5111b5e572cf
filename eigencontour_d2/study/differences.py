"""Whether groups of shapes differ. Objects of one sample are not independent, so samples are the units."""

from typing import NamedTuple

import numpy as np

from eigencontour_d2.shapes.alignment import FREQUENCIES, sizes_of

PERMUTATIONS = 9999
MIN_PERMUTATIONS = 999
PERMUTED_CELLS = 20_000_000  # in all permutations together
FOLDS, REPEATS = 5, 5
MAX_CLASSIFIED = 10_000
LANDMARKS = 300
LOW_HARMONICS = 8


class Members(NamedTuple):
    """For each object. Both are numbered from 0, with no gaps."""

    groups: np.ndarray
    samples: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray, samples: np.ndarray) -> "Members":
        return cls(*(np.unique(column, return_inverse=True)[1] for column in (groups, samples)))

    def cells(self) -> tuple["Members", np.ndarray]:
        """The pairs of a group and a sample that have objects, sorted by sample, and each object's pair."""
        count = self.groups.max() + 1
        keys, places = np.unique(self.samples * count + self.groups, return_inverse=True)
        return Members(keys % count, keys // count), places


def _sums(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(keys, column) for column in rows.T])


def permutation_p(scores: np.ndarray, members: Members, seed: int = 0) -> float:
    """Goodall's test on the samples' mean shapes: how often shuffled groups lie as far apart as these.

    Samples swap their groups with samples that have as many, and a sample's own are shuffled within it.
    """
    from scipy.sparse import csr_array

    cells, places = members.cells()
    means = _sums(places, scores) / np.bincount(places)[:, None]
    means -= means.mean(axis=0)
    sizes, count = np.bincount(cells.groups), len(means)
    widths = np.bincount(cells.samples)[cells.samples]
    blocks = [np.flatnonzero(widths == width).reshape(-1, width) for width in np.unique(widths)]
    random = np.random.default_rng(seed)

    def shuffled(trials: int) -> np.ndarray:
        labels = np.empty((trials, count), np.int64)
        for block in blocks:
            swaps = random.permuted(np.tile(np.arange(len(block)), (trials, 1)), axis=1)
            labels[:, block] = random.permuted(cells.groups[block][swaps], axis=2)
        return labels

    def spreads(labels: np.ndarray) -> np.ndarray:
        rows = (labels + len(sizes) * np.arange(len(labels))[:, None]).T.ravel()
        table = csr_array((np.ones(labels.size), rows, np.arange(count + 1) * len(labels)))
        sums = (table.T @ means).reshape(len(labels), len(sizes), -1)
        return ((sums**2).sum(axis=2) / sizes).sum(axis=1)

    trials = int(np.clip(PERMUTED_CELLS // count, MIN_PERMUTATIONS, PERMUTATIONS))
    batches = np.array_split(np.arange(trials), min(1 + trials * count // 500_000, trials))
    slack = 1e-9 * (means**2).sum()  # a tie counts, whatever its last bits
    observed = spreads(cells.groups[None])[0] - slack
    as_far = sum(int((spreads(shuffled(len(batch))) >= observed).sum()) for batch in batches)
    return (1 + as_far) / (1 + trials)


def classifier_features(scores: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """The scores, and the low harmonics' strengths, which hold also where two alignments fit equally well."""
    strengths = abs(spectra[:, abs(FREQUENCIES) <= LOW_HARMONICS]) + 0.01 * sizes_of(spectra)[:, None]
    return np.hstack([scores, np.log(strengths)])


def _drawn(groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """At most about `MAX_CLASSIFIED` objects. Only the large groups lose any."""
    quota = max(MAX_CLASSIFIED // (groups.max() + 1), 20)
    order = np.lexsort((random.random(len(groups)), groups))
    return order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < quota]


def _folds(members: Members, random: np.random.Generator) -> np.ndarray:
    """Each object's. Samples are dealt out in the order of their rarest group, so each fold gets some."""
    cells, _ = members.cells()
    ranks = np.argsort(np.argsort(np.bincount(cells.groups)))
    rarest = np.minimum.reduceat(ranks[cells.groups], np.unique(cells.samples, return_index=True)[1])
    folds = np.argsort(np.lexsort((random.random(len(rarest)), rarest))) % FOLDS
    return folds[members.samples]


def held_out_auc(features: np.ndarray, members: Members, seed: int = 0) -> float:
    """How well a kernel ridge classifier tells each group from the rest, on samples that it did not see."""
    from scipy.stats import rankdata
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    random = np.random.default_rng(seed)
    drawn = _drawn(members.groups, random)
    members = Members.of(members.groups[drawn], members.samples[drawn])
    # Neither step sees a group.
    standard = StandardScaler().fit_transform(features[drawn].astype(np.float32))
    kernel = Nystroem(
        gamma=0.5 / standard.shape[1], n_components=min(LANDMARKS, len(drawn)), random_state=seed
    )
    rows, is_member = kernel.fit_transform(standard), members.groups[:, None] == np.unique(members.groups)
    sizes, aucs = is_member.sum(axis=0), []
    for _ in range(REPEATS):
        folds, guesses = _folds(members, random), np.zeros(is_member.shape)
        for is_held in (folds == fold for fold in np.unique(folds)):
            # With equal weights for the groups, no fold's guesses lean against the group that it holds.
            groups = members.groups[~is_held]
            weights = 1 / np.bincount(groups)[groups]
            model = Ridge().fit(
                rows[~is_held], is_member[~is_held].astype(np.float32), weights / weights.mean()
            )
            guesses[is_held] = model.predict(rows[is_held])
        rank_sums = (rankdata(guesses.round(5), axis=0) * is_member).sum(axis=0)
        aucs.append((rank_sums - sizes * (sizes + 1) / 2) / (sizes * (len(rows) - sizes)))
    return float(np.mean(aucs))

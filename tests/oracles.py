"""Slow, obvious float64 versions, written from the definitions."""

import math

import numpy as np
import torch
import torch.nn.functional as F


def target_logit(kind, x, scale, margin, quality):
    if kind == "NormSoftmax":
        return scale * x
    if kind == "CosFace":
        return scale * (x - margin)
    if kind == "CircleSoftmax":
        return scale * max(0.0, 1 + margin - x.item()) * (x - 1 + margin)
    if kind == "AdaFace":
        angle = (x.acos() - margin * quality).clamp(0.001, math.pi - 0.001)
        return scale * (angle.cos() - margin * (1 + quality))
    if x.item() <= math.cos(math.pi - margin):
        return scale * (x - margin * math.sin(margin))
    return scale * (x.acos() + margin).cos()


def head_loss(head, embeddings, centers, labels, sample=None, features=None):
    """Loss, top-1 and top-5 of a fresh head on its first batch."""
    kind, scale, margin = type(head.margin).__name__, head.margin.scale, head.margin.margin
    embeddings, labels = embeddings[labels != -100], labels[labels != -100]
    norms = embeddings.detach().norm(dim=1).clamp(0.001, 100)
    mean, std = 0.99 * 20 + 0.01 * norms.mean(), 0.99 * 100 + 0.01 * norms.std()
    qualities = (0.333 * (norms - mean) / (std + 0.001)).clamp(-1, 1)
    sample = list(range(len(centers))) if sample is None else sample
    centers = centers[sample].reshape(len(sample), -1, centers.shape[-1])
    if features is not None:
        embeddings, centers = embeddings[:, features], centers[..., features]
    all_cosines = (F.normalize(centers, dim=-1) @ F.normalize(embeddings).T).amax(1).T
    losses, ranks = [], []
    for cosines, label, quality in zip(all_cosines, labels.tolist(), qualities, strict=True):
        target = sample.index(label)
        ranks.append(int((cosines > cosines[target]).sum()))
        others = cosines
        if head.filter_above is not None:
            others = torch.where(others > head.filter_above, 0, others)
        logits = scale * others
        if kind == "CircleSoftmax":
            logits = scale * (others.detach() + margin).clamp_min(0) * (others - margin)
        logits[target] = target_logit(kind, cosines[target], scale, margin, quality)
        smoothing = head.label_smoothing
        losses.append(F.cross_entropy(logits, torch.tensor(target), label_smoothing=smoothing))
    return torch.stack(losses).mean(), np.mean(np.array(ranks) < 1), np.mean(np.array(ranks) < 5)


def pair_loss(loss, embeddings, labels, chances):
    kind, values = type(loss).__name__, []
    points = F.normalize(embeddings) if getattr(loss, "normalize", True) else embeddings
    for anchor, label in enumerate(labels.tolist()):
        others = [j for j in range(len(labels)) if j != anchor and -100 not in (label, labels[j])]
        groups = [[j for j in others if (labels[j] == label) == same] for same in (True, False)]
        if not all(groups):
            continue
        if kind == "TripletLoss":
            near, far = ((points[group] - points[anchor]).norm(dim=1) for group in groups)
            if loss.mining == "hard":
                excess = near.max() - far.min()
            else:
                excess = near @ near.softmax(0) - far @ (-far).softmax(0)
            values.append(
                excess.exp().log1p() if loss.margin is None else F.relu(excess + loss.margin)
            )
            continue
        p, n = (points[group] @ points[anchor] for group in groups)
        if loss.mining_margin is not None:
            p, n = p[p < n.max() + loss.mining_margin], n[n > p.min() - loss.mining_margin]
            if not (len(p) and len(n)):
                continue
        if kind == "NPairLoss":
            chosen = p[int(chances[anchor] * len(p))]
            values.append((loss.scale * (n - chosen)).exp().sum().log1p())
        elif kind == "CircleLoss":
            m = loss.margin
            pull = (-loss.scale * F.relu(1 + m - p).detach() * (p - 1 + m)).exp().sum()
            push = (loss.scale * F.relu(n + m).detach() * (n - m)).exp().sum()
            values.append((pull * push).log1p())
        else:
            pull = (-loss.alpha * (p - loss.base)).exp().sum().log1p() / loss.alpha
            values.append(pull + (loss.beta * (n - loss.base)).exp().sum().log1p() / loss.beta)
    return torch.stack(values).mean()


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def retrieval(scores, labels, gallery_labels, left_out):
    rows = []
    for query, row in enumerate(scores):
        items = [
            (-s, gallery_labels[j] == labels[query])
            for j, s in enumerate(row)
            if not left_out(query, j)
        ]
        ranks = [rank for rank, (_, right) in enumerate(sorted(items), start=1) if right]
        if count := len(ranks):
            precisions = [found / rank for found, rank in enumerate(ranks, start=1)]
            early = [p for p, rank in zip(precisions, ranks, strict=True) if rank <= count]
            recalls = [ranks[0] <= k for k in (1, 5, 10)]
            averages = [sum(precisions) / count, sum(early) / count, count / ranks[-1]]
            rows.append([*recalls, *averages, count / len(items)])
    names = "recall_at_1", "recall_at_5", "recall_at_10", "map", "map_at_r", "minp"
    means = dict(zip((*names, "chance_recall_at_1"), np.mean(rows, axis=0), strict=True))
    return {**means, "queries": len(rows), "skipped_queries": len(scores) - len(rows)}


def jaccard_distances(points, k1, k2):
    """Dense, over all pairs of points."""
    distances = 2 - 2 * unit(points) @ unit(points).T
    order = distances.argsort(1)

    def reciprocal(i, k):
        return {j for j in order[i, : k + 1] if i in order[j, : k + 1]}

    weights = np.zeros_like(distances)
    for i in range(len(points)):
        members = near = reciprocal(i, k1)
        for j in near:
            nearer = reciprocal(j, round(k1 / 2))
            if 3 * len(nearer & near) > 2 * len(nearer):
                members = members | nearer
        weights[i, list(members)] = np.exp(-distances[i, list(members)])
    weights = (weights / weights.sum(1, keepdims=True))[order[:, :k2]].mean(1)
    overlap = np.minimum(weights[:, None], weights).sum(2)
    return np.maximum(0, 1 - overlap / (2 - overlap))


def vicreg_terms(first, second):
    """Invariance; variance, averaged over the two; and covariance, averaged over the two."""
    variance = covariance = 0
    for view in (first, second):
        matrix = torch.cov(view.T)
        variance += F.relu(1 - (matrix.diag() + 1e-4).sqrt()).mean() / 2
        covariance += (matrix - matrix.diag().diag()).square().sum() / view.shape[1] / 2
    return torch.stack([F.mse_loss(first, second), variance, covariance])


def vicregl_loss(views, cells, locations, alpha, matches):
    weights = torch.tensor([25.0, 25.0, 1.0]).double()
    pairs = [(i, j) for i in (0, 1) for j in range(len(views)) if i != j]
    whole = torch.stack([vicreg_terms(view, view) for view in views]).mean(0)
    whole[0] = torch.stack([F.mse_loss(views[i], views[j]) for i, j in pairs]).mean()
    cells, locations = ([each.flatten(1, 2) for each in maps] for maps in (cells, locations))

    def direction(keys, source, target, count):
        sides = [], []
        for image in range(len(views[0])):
            found = [
                min((float((a - b).norm()), j) for j, b in enumerate(keys[target][image].detach()))
                for a in keys[source][image].detach()
            ]
            kept = sorted(sorted(range(len(found)), key=lambda i: found[i][0])[:count])
            sides[0].append(cells[source][image, kept])
            sides[1].append(cells[target][image, [found[i][1] for i in kept]])
        slots = zip(*(torch.stack(side, 1) for side in sides), strict=True)
        return torch.stack([vicreg_terms(*slot) for slot in slots]).mean(0)

    local = sum(
        (direction(keys, i, j, counts[0]) + direction(keys, j, i, counts[1])) / 2
        for i, j in pairs
        for keys, counts in ((locations, matches), (cells, (None, None)))
    ) / len(pairs)
    return (alpha * whole + (1 - alpha) * local) @ weights

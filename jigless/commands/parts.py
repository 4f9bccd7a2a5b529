"""`jigless parts`."""

import typer

from jigless.commands.options import AsJson, WorkspaceName


def parts(workspace: WorkspaceName, as_json: AsJson = False) -> None:
    """List a workspace's parts."""
    import msgspec

    from jigless.workspace import Workspace

    opened = Workspace.open(workspace)
    if as_json:
        rows = [
            {
                "id": part.id,
                "name": part.name,
                "count": part.count,
                "mesh": str(opened.mesh_path(entry).resolve()),
                "extents_m": part.mesh.extents.round(7).tolist(),
                "diameter_m": round(part.mesh.diameter, 7),
                "symmetries": part.symmetries,
                "near_symmetries": part.near_symmetries,
            }
            for entry, part in zip(opened.listing.parts, opened.parts, strict=True)
        ]
        typer.echo(msgspec.json.encode(rows))
        return
    width = max(len("name"), *(len(part.name) for part in opened.parts))
    typer.echo(f"{'id':>3}  {'name':{width}}  count  {'size (mm)':24}  symmetry")
    for part in opened.parts:
        exact, near = part.symmetries, part.near_symmetries
        notes = {
            "continuous": exact.continuous,
            f"{len(exact.discrete) + 1} equivalent poses": exact.discrete,
            "near": near.discrete or near.continuous,
        }
        size = " x ".join(f"{1000 * side:.1f}" for side in part.mesh.extents)
        symmetry = ", ".join(note for note, holds in notes.items() if holds) or "none"
        typer.echo(f"{part.id:3}  {part.name:{width}}  {part.count:5}  {size:24}  {symmetry}")

"""From CAD files to a workspace."""

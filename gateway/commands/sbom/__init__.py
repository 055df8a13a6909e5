"""`inhouse sbom`: what is installed, as a CycloneDX document."""

"""The manifests that install the controller, generated from the definitions that it runs on."""

# See docs/deploying.md. The broker and the secret `keylane` are yours to provide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: keylane
resources:
  - ingest.yaml
  - coordinator.yaml
  - executor.yaml
  - autoscaler.yaml
images:
  - name: keylane
    newName: registry.example.com/keylane
    newTag: 0.2.0
configMapGenerator:
  - name: keylane
    files: [keylane.toml]
    options:
      # The services reload a changed file, so a change need not restart them.
      disableNameSuffixHash: true

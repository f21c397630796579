# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobrecords.trainwarden.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: trainwarden.io
  scope: Namespaced
  names:
    kind: JobRecord
    listKind: JobRecordList
    plural: jobrecords
    singular: jobrecord
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Kind
      type: string
      jsonPath: .spec.job.kind
    - name: Outcome
      type: string
      jsonPath: .spec.outcome
    - name: Cause
      type: string
      jsonPath: .spec.cause
    - name: Ended
      type: date
      jsonPath: .spec.ended
    schema:
      openAPIV3Schema:
        type: object
        description: What trainwarden keeps of a job that has ended or was deleted.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: What is kept of the job. `trainwarden explain` takes this record's name.
            required:
            - format
            properties:
              format:
                type: integer
                format: int32
                description: The version of these fields.
              job:
                type: object
                description: Its identity.
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  uid:
                    type: string
              created:
                type: string
                format: date-time
                description: When the job was submitted.
              ended:
                type: string
                format: date-time
                description: When it succeeded or failed, or else when it was deleted.
              deletion:
                type: object
                description: When and why it was deleted, if a controller saw that.
                x-kubernetes-preserve-unknown-fields: true
              outcome:
                type: string
                description: Succeeded, Failed, or Deleted before it ended.
              cause:
                type: string
                description: The class of the error that failed it, or else the reason.
              digest:
                type: string
                description: Tells the controller whether this record is up to date.
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-map-type: atomic

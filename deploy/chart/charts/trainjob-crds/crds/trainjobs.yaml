# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainjobs.trainer.kubeflow.org
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: trainer.kubeflow.org
  scope: Namespaced
  names:
    kind: TrainJob
    listKind: TrainJobList
    plural: trainjobs
    singular: trainjob
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.conditions[-1:].type
    - name: Reason
      type: string
      jsonPath: .status.conditions[-1:].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[-1:].message
      priority: 1
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: Distributed training from a runtime, as in Kubeflow Trainer.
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
            properties:
              runtimeRef:
                type: object
                properties:
                  name:
                    type: string
                  kind:
                    type: string
                    enum:
                    - ClusterTrainingRuntime
                    - TrainingRuntime
                    default: ClusterTrainingRuntime
                  apiGroup:
                    type: string
                    enum:
                    - trainer.kubeflow.org
                    default: trainer.kubeflow.org
                required:
                - name
                description: The runtime, which is copied when the job is first seen.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: field is immutable
              trainer:
                type: object
                properties:
                  image:
                    type: string
                  command:
                    type: array
                    items:
                      type: string
                  args:
                    type: array
                    items:
                      type: string
                  env:
                    type: array
                    items: {"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                  numNodes:
                    type: integer
                    minimum: 1
                    format: int32
                    maximum: 10000
                  numProcPerNode:
                    x-kubernetes-int-or-string: true
                    pattern: ^(auto|cpu|gpu)$
                    minimum: 1
                    maximum: 2147483647
                    x-kubernetes-validations:
                    - rule: type(self) == int
                      message: must be a number, or Kueue and the SDK could list no TrainJob; leave it
                        out for one process per GPU, or run trainwarden convert
                  resourcesPerNode:
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      limits:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        type: object
                      requests:
                        additionalProperties:
                          maxItems: 0
                          maxProperties: 0
                          minItems: 1
                          minProperties: 1
                          not:
                            enum:
                            - true
                            - false
                          pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Laid over the runtime's, key by key.
                  resourceClaimsPerNode:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$
                        resourceClaimTemplateName:
                          type: string
                      required:
                      - name
                      - resourceClaimTemplateName
                    maxItems: 32
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                    description: DRA claims, of which each node gets its own.
                description: Each field that is given replaces the runtime's.
                x-kubernetes-validations:
                - rule: '(has(self.image) ? self.image : '''') == (has(oldSelf.image) ? oldSelf.image
                    : '''')'
                  message: image is immutable
                - rule: '(has(self.command) ? self.command : []) == (has(oldSelf.command) ? oldSelf.command
                    : [])'
                  message: command is immutable
                - rule: '(has(self.args) ? self.args : []) == (has(oldSelf.args) ? oldSelf.args : [])'
                  message: args is immutable
                - rule: '(has(self.numNodes) ? self.numNodes : 0) == (has(oldSelf.numNodes) ? oldSelf.numNodes
                    : 0)'
                  message: numNodes is immutable
                - rule: '(has(self.numProcPerNode) ? self.numProcPerNode : 0) == (has(oldSelf.numProcPerNode)
                    ? oldSelf.numProcPerNode : 0)'
                  message: numProcPerNode is immutable
              initializer:
                type: object
                properties:
                  dataset:
                    type: object
                    properties:
                      storageUri:
                        type: string
                        pattern: ^(([A-Za-z][A-Za-z0-9+.-]*://.+)?)$
                        description: Passed on as STORAGE_URI.
                      env:
                        type: array
                        items: {"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                      secretRef:
                        type: object
                        properties:
                          name:
                            type: string
                        description: A Secret whose keys become variables.
                    x-kubernetes-validations:
                    - rule: '(has(self.storageUri) ? self.storageUri : '''') == (has(oldSelf.storageUri)
                        ? oldSelf.storageUri : '''')'
                      message: storageUri is immutable
                  model:
                    type: object
                    properties:
                      storageUri:
                        type: string
                        pattern: ^(([A-Za-z][A-Za-z0-9+.-]*://.+)?)$
                        description: Passed on as STORAGE_URI.
                      env:
                        type: array
                        items: {"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                      secretRef:
                        type: object
                        properties:
                          name:
                            type: string
                        description: A Secret whose keys become variables.
                    x-kubernetes-validations:
                    - rule: '(has(self.storageUri) ? self.storageUri : '''') == (has(oldSelf.storageUri)
                        ? oldSelf.storageUri : '''')'
                      message: storageUri is immutable
                description: What the runtime's initializers download.
              runtimePatches:
                type: array
                items:
                  type: object
                  properties:
                    manager:
                      type: string
                      pattern: ^([^/]+/.+)$
                      description: Who owns this entry.
                    time:
                      type: string
                      description: Not used.
                    trainingRuntimeSpec:
                      type: object
                      properties:
                        template:
                          type: object
                          properties:
                            metadata:
                              type: object
                              properties:
                                labels:
                                  type: object
                                  additionalProperties:
                                    type: string
                                annotations:
                                  type: object
                                  additionalProperties:
                                    type: string
                                finalizers:
                                  type: array
                                  items:
                                    type: string
                                name:
                                  type: string
                                  description: Not used.
                                namespace:
                                  type: string
                                  description: Not used.
                                generateName:
                                  type: string
                                  description: Not used.
                                creationTimestamp:
                                  type: string
                                  description: Not used. Go clients send it as null.
                            spec:
                              type: object
                              properties:
                                replicatedJobs:
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      name:
                                        type: string
                                      template:
                                        type: object
                                        properties:
                                          metadata:
                                            type: object
                                            properties:
                                              labels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              annotations:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              finalizers:
                                                type: array
                                                items:
                                                  type: string
                                              name:
                                                type: string
                                                description: Not used.
                                              namespace:
                                                type: string
                                                description: Not used.
                                              generateName:
                                                type: string
                                                description: Not used.
                                              creationTimestamp:
                                                type: string
                                                description: Not used. Go clients send it as null.
                                          spec:
                                            type: object
                                            properties:
                                              template:
                                                type: object
                                                properties:
                                                  metadata:
                                                    type: object
                                                    properties:
                                                      labels:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      annotations:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      finalizers:
                                                        type: array
                                                        items:
                                                          type: string
                                                      name:
                                                        type: string
                                                        description: Not used.
                                                      namespace:
                                                        type: string
                                                        description: Not used.
                                                      generateName:
                                                        type: string
                                                        description: Not used.
                                                      creationTimestamp:
                                                        type: string
                                                        description: Not used. Go clients send it as null.
                                                  spec:
                                                    type: object
                                                    properties:
                                                      nodeSelector:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      affinity: {"properties":{"nodeAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"preference":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchFields":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","preference"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"properties":{"nodeSelectorTerms":{"items":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchFields":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"required":["nodeSelectorTerms"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"podAffinityTerm":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","podAffinityTerm"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podAntiAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"podAffinityTerm":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","podAffinityTerm"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}
                                                      tolerations:
                                                        type: array
                                                        items:
                                                          properties:
                                                            effect:
                                                              type: string
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            tolerationSeconds:
                                                              format: int64
                                                              type: integer
                                                            value:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      schedulingGates:
                                                        type: array
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                          required:
                                                          - name
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      serviceAccountName:
                                                        type: string
                                                      schedulerName:
                                                        type: string
                                                      terminationGracePeriodSeconds:
                                                        type: integer
                                                        minimum: 0
                                                        format: int64
                                                      securityContext: {"properties":{"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fsGroup":{"format":"int64","type":"integer"},"fsGroupChangePolicy":{"type":"string"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxChangePolicy":{"type":"string"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"supplementalGroups":{"items":{"format":"int64","type":"integer"},"type":"array"},"supplementalGroupsPolicy":{"type":"string"},"sysctls":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}
                                                      volumes:
                                                        type: array
                                                        items: {"properties":{"awsElasticBlockStore":{"properties":{"fsType":{"type":"string"},"partition":{"format":"int32","type":"integer"},"readOnly":{"type":"boolean"},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"azureDisk":{"properties":{"cachingMode":{"type":"string"},"diskName":{"type":"string"},"diskURI":{"type":"string"},"fsType":{"type":"string"},"kind":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["diskName","diskURI"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"azureFile":{"properties":{"readOnly":{"type":"boolean"},"secretName":{"type":"string"},"shareName":{"type":"string"}},"required":["secretName","shareName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"cephfs":{"properties":{"monitors":{"items":{"type":"string"},"type":"array"},"path":{"type":"string"},"readOnly":{"type":"boolean"},"secretFile":{"type":"string"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"user":{"type":"string"}},"required":["monitors"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"cinder":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"configMap":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"csi":{"properties":{"driver":{"type":"string"},"fsType":{"type":"string"},"nodePublishSecretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"readOnly":{"type":"boolean"},"volumeAttributes":{"additionalProperties":{"type":"string"},"type":"object"}},"required":["driver"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"downwardAPI":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"emptyDir":{"properties":{"medium":{"type":"string"},"sizeLimit":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"ephemeral":{"properties":{"volumeClaimTemplate":{"properties":{"metadata":{"type":"object","x-kubernetes-preserve-unknown-fields":true},"spec":{"properties":{"accessModes":{"items":{"type":"string"},"type":"array"},"dataSource":{"properties":{"apiGroup":{"type":"string"},"kind":{"type":"string"},"name":{"type":"string"}},"required":["kind","name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"dataSourceRef":{"properties":{"apiGroup":{"type":"string"},"kind":{"type":"string"},"name":{"type":"string"},"namespace":{"type":"string"}},"required":["kind","name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resources":{"properties":{"limits":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"},"requests":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"selector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"storageClassName":{"type":"string"},"volumeAttributesClassName":{"type":"string"},"volumeMode":{"type":"string"},"volumeName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["spec"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"fc":{"properties":{"fsType":{"type":"string"},"lun":{"format":"int32","type":"integer"},"readOnly":{"type":"boolean"},"targetWWNs":{"items":{"type":"string"},"type":"array"},"wwids":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"flexVolume":{"properties":{"driver":{"type":"string"},"fsType":{"type":"string"},"options":{"additionalProperties":{"type":"string"},"type":"object"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["driver"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"flocker":{"properties":{"datasetName":{"type":"string"},"datasetUUID":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"gcePersistentDisk":{"properties":{"fsType":{"type":"string"},"partition":{"format":"int32","type":"integer"},"pdName":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["pdName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"gitRepo":{"properties":{"directory":{"type":"string"},"repository":{"type":"string"},"revision":{"type":"string"}},"required":["repository"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"glusterfs":{"properties":{"endpoints":{"type":"string"},"path":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["endpoints","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"hostPath":{"properties":{"path":{"type":"string"},"type":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"image":{"properties":{"pullPolicy":{"type":"string"},"reference":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"iscsi":{"properties":{"chapAuthDiscovery":{"type":"boolean"},"chapAuthSession":{"type":"boolean"},"fsType":{"type":"string"},"initiatorName":{"type":"string"},"iqn":{"type":"string"},"iscsiInterface":{"type":"string"},"lun":{"format":"int32","type":"integer"},"portals":{"items":{"type":"string"},"type":"array"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"targetPortal":{"type":"string"}},"required":["targetPortal","iqn","lun"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"nfs":{"properties":{"path":{"type":"string"},"readOnly":{"type":"boolean"},"server":{"type":"string"}},"required":["server","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"persistentVolumeClaim":{"properties":{"claimName":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["claimName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"photonPersistentDisk":{"properties":{"fsType":{"type":"string"},"pdID":{"type":"string"}},"required":["pdID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"portworxVolume":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"projected":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"sources":{"items":{"properties":{"clusterTrustBundle":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"signerName":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"configMap":{"properties":{"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"downwardAPI":{"properties":{"items":{"items":{"properties":{"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podCertificate":{"properties":{"certificateChainPath":{"type":"string"},"credentialBundlePath":{"type":"string"},"keyPath":{"type":"string"},"keyType":{"type":"string"},"maxExpirationSeconds":{"format":"int32","type":"integer"},"signerName":{"type":"string"},"userAnnotations":{"additionalProperties":{"type":"string"},"type":"object"}},"required":["signerName","keyType"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secret":{"properties":{"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"serviceAccountToken":{"properties":{"audience":{"type":"string"},"expirationSeconds":{"format":"int64","type":"integer"},"path":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"quobyte":{"properties":{"group":{"type":"string"},"readOnly":{"type":"boolean"},"registry":{"type":"string"},"tenant":{"type":"string"},"user":{"type":"string"},"volume":{"type":"string"}},"required":["registry","volume"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"rbd":{"properties":{"fsType":{"type":"string"},"image":{"type":"string"},"keyring":{"type":"string"},"monitors":{"items":{"type":"string"},"type":"array"},"pool":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"user":{"type":"string"}},"required":["monitors","image"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"scaleIO":{"properties":{"fsType":{"type":"string"},"gateway":{"type":"string"},"protectionDomain":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"sslEnabled":{"type":"boolean"},"storageMode":{"type":"string"},"storagePool":{"type":"string"},"system":{"type":"string"},"volumeName":{"type":"string"}},"required":["gateway","system","secretRef"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secret":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"optional":{"type":"boolean"},"secretName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"storageos":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"volumeName":{"type":"string"},"volumeNamespace":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"vsphereVolume":{"properties":{"fsType":{"type":"string"},"storagePolicyID":{"type":"string"},"storagePolicyName":{"type":"string"},"volumePath":{"type":"string"}},"required":["volumePath"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                                                      imagePullSecrets:
                                                        type: array
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      resourceClaims:
                                                        type: array
                                                        items:
                                                          properties:
                                                            name:
                                                              type: string
                                                            resourceClaimName:
                                                              type: string
                                                            resourceClaimTemplateName:
                                                              type: string
                                                            source:
                                                              properties:
                                                                resourceClaimName:
                                                                  type: string
                                                                resourceClaimTemplateName:
                                                                  type: string
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                          required:
                                                          - name
                                                          type: object
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      containers:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            name:
                                                              type: string
                                                            env:
                                                              type: array
                                                              items: {"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                                                            volumeMounts:
                                                              type: array
                                                              items:
                                                                properties:
                                                                  mountPath:
                                                                    type: string
                                                                  mountPropagation:
                                                                    type: string
                                                                  name:
                                                                    type: string
                                                                  readOnly:
                                                                    type: boolean
                                                                  recursiveReadOnly:
                                                                    type: string
                                                                  subPath:
                                                                    type: string
                                                                  subPathExpr:
                                                                    type: string
                                                                required:
                                                                - name
                                                                - mountPath
                                                                type: object
                                                                x-kubernetes-preserve-unknown-fields: true
                                                            securityContext: {"properties":{"allowPrivilegeEscalation":{"type":"boolean"},"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"capabilities":{"properties":{"add":{"items":{"type":"string"},"type":"array"},"drop":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"privileged":{"type":"boolean"},"procMount":{"type":"string"},"readOnlyRootFilesystem":{"type":"boolean"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}
                                                            resources:
                                                              properties:
                                                                claims:
                                                                  items:
                                                                    properties:
                                                                      name:
                                                                        type: string
                                                                      request:
                                                                        type: string
                                                                    required:
                                                                    - name
                                                                    type: object
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                  type: array
                                                                limits:
                                                                  additionalProperties:
                                                                    maxItems: 0
                                                                    maxProperties: 0
                                                                    minItems: 1
                                                                    minProperties: 1
                                                                    not:
                                                                      enum:
                                                                      - true
                                                                      - false
                                                                    pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                  type: object
                                                                requests:
                                                                  additionalProperties:
                                                                    maxItems: 0
                                                                    maxProperties: 0
                                                                    minItems: 1
                                                                    minProperties: 1
                                                                    not:
                                                                      enum:
                                                                      - true
                                                                      - false
                                                                    pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                  type: object
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                          required:
                                                          - name
                                                      initContainers:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            name:
                                                              type: string
                                                            env:
                                                              type: array
                                                              items: {"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                                                            volumeMounts:
                                                              type: array
                                                              items:
                                                                properties:
                                                                  mountPath:
                                                                    type: string
                                                                  mountPropagation:
                                                                    type: string
                                                                  name:
                                                                    type: string
                                                                  readOnly:
                                                                    type: boolean
                                                                  recursiveReadOnly:
                                                                    type: string
                                                                  subPath:
                                                                    type: string
                                                                  subPathExpr:
                                                                    type: string
                                                                required:
                                                                - name
                                                                - mountPath
                                                                type: object
                                                                x-kubernetes-preserve-unknown-fields: true
                                                            securityContext: {"properties":{"allowPrivilegeEscalation":{"type":"boolean"},"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"capabilities":{"properties":{"add":{"items":{"type":"string"},"type":"array"},"drop":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"privileged":{"type":"boolean"},"procMount":{"type":"string"},"readOnlyRootFilesystem":{"type":"boolean"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}
                                                            resources:
                                                              properties:
                                                                claims:
                                                                  items:
                                                                    properties:
                                                                      name:
                                                                        type: string
                                                                      request:
                                                                        type: string
                                                                    required:
                                                                    - name
                                                                    type: object
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                  type: array
                                                                limits:
                                                                  additionalProperties:
                                                                    maxItems: 0
                                                                    maxProperties: 0
                                                                    minItems: 1
                                                                    minProperties: 1
                                                                    not:
                                                                      enum:
                                                                      - true
                                                                      - false
                                                                    pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                  type: object
                                                                requests:
                                                                  additionalProperties:
                                                                    maxItems: 0
                                                                    maxProperties: 0
                                                                    minItems: 1
                                                                    minProperties: 1
                                                                    not:
                                                                      enum:
                                                                      - true
                                                                      - false
                                                                    pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                                                    x-kubernetes-preserve-unknown-fields: true
                                                                  type: object
                                                              type: object
                                                              x-kubernetes-preserve-unknown-fields: true
                                                          required:
                                                          - name
                                    required:
                                    - name
                                  maxItems: 100
                  required:
                  - manager
                maxItems: 16
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - manager
                description: Applied in order. Edits reach only pods that are created later.
              podTemplateOverrides:
                type: array
                items:
                  type: object
                  properties:
                    targetJobs:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                        required:
                        - name
                    metadata:
                      type: object
                      properties:
                        labels:
                          type: object
                          additionalProperties:
                            type: string
                        annotations:
                          type: object
                          additionalProperties:
                            type: string
                        finalizers:
                          type: array
                          items:
                            type: string
                        name:
                          type: string
                          description: Not used.
                        namespace:
                          type: string
                          description: Not used.
                        generateName:
                          type: string
                          description: Not used.
                        creationTimestamp:
                          type: string
                          description: Not used. Go clients send it as null.
                    spec:
                      type: object
                      properties:
                        nodeSelector:
                          type: object
                          additionalProperties:
                            type: string
                        affinity: {"properties":{"nodeAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"preference":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchFields":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","preference"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"properties":{"nodeSelectorTerms":{"items":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchFields":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"required":["nodeSelectorTerms"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"podAffinityTerm":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","podAffinityTerm"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podAntiAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"podAffinityTerm":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","podAffinityTerm"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}
                        tolerations:
                          type: array
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        schedulingGates:
                          type: array
                          items:
                            properties:
                              name:
                                type: string
                            required:
                            - name
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        serviceAccountName:
                          type: string
                        schedulerName:
                          type: string
                        terminationGracePeriodSeconds:
                          type: integer
                          minimum: 0
                          format: int64
                        securityContext: {"properties":{"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fsGroup":{"format":"int64","type":"integer"},"fsGroupChangePolicy":{"type":"string"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxChangePolicy":{"type":"string"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"supplementalGroups":{"items":{"format":"int64","type":"integer"},"type":"array"},"supplementalGroupsPolicy":{"type":"string"},"sysctls":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}
                        volumes:
                          type: array
                          items: {"properties":{"awsElasticBlockStore":{"properties":{"fsType":{"type":"string"},"partition":{"format":"int32","type":"integer"},"readOnly":{"type":"boolean"},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"azureDisk":{"properties":{"cachingMode":{"type":"string"},"diskName":{"type":"string"},"diskURI":{"type":"string"},"fsType":{"type":"string"},"kind":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["diskName","diskURI"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"azureFile":{"properties":{"readOnly":{"type":"boolean"},"secretName":{"type":"string"},"shareName":{"type":"string"}},"required":["secretName","shareName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"cephfs":{"properties":{"monitors":{"items":{"type":"string"},"type":"array"},"path":{"type":"string"},"readOnly":{"type":"boolean"},"secretFile":{"type":"string"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"user":{"type":"string"}},"required":["monitors"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"cinder":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"configMap":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"csi":{"properties":{"driver":{"type":"string"},"fsType":{"type":"string"},"nodePublishSecretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"readOnly":{"type":"boolean"},"volumeAttributes":{"additionalProperties":{"type":"string"},"type":"object"}},"required":["driver"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"downwardAPI":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"emptyDir":{"properties":{"medium":{"type":"string"},"sizeLimit":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"ephemeral":{"properties":{"volumeClaimTemplate":{"properties":{"metadata":{"type":"object","x-kubernetes-preserve-unknown-fields":true},"spec":{"properties":{"accessModes":{"items":{"type":"string"},"type":"array"},"dataSource":{"properties":{"apiGroup":{"type":"string"},"kind":{"type":"string"},"name":{"type":"string"}},"required":["kind","name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"dataSourceRef":{"properties":{"apiGroup":{"type":"string"},"kind":{"type":"string"},"name":{"type":"string"},"namespace":{"type":"string"}},"required":["kind","name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resources":{"properties":{"limits":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"},"requests":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"selector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"storageClassName":{"type":"string"},"volumeAttributesClassName":{"type":"string"},"volumeMode":{"type":"string"},"volumeName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["spec"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"fc":{"properties":{"fsType":{"type":"string"},"lun":{"format":"int32","type":"integer"},"readOnly":{"type":"boolean"},"targetWWNs":{"items":{"type":"string"},"type":"array"},"wwids":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"flexVolume":{"properties":{"driver":{"type":"string"},"fsType":{"type":"string"},"options":{"additionalProperties":{"type":"string"},"type":"object"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["driver"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"flocker":{"properties":{"datasetName":{"type":"string"},"datasetUUID":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"gcePersistentDisk":{"properties":{"fsType":{"type":"string"},"partition":{"format":"int32","type":"integer"},"pdName":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["pdName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"gitRepo":{"properties":{"directory":{"type":"string"},"repository":{"type":"string"},"revision":{"type":"string"}},"required":["repository"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"glusterfs":{"properties":{"endpoints":{"type":"string"},"path":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["endpoints","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"hostPath":{"properties":{"path":{"type":"string"},"type":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"image":{"properties":{"pullPolicy":{"type":"string"},"reference":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"iscsi":{"properties":{"chapAuthDiscovery":{"type":"boolean"},"chapAuthSession":{"type":"boolean"},"fsType":{"type":"string"},"initiatorName":{"type":"string"},"iqn":{"type":"string"},"iscsiInterface":{"type":"string"},"lun":{"format":"int32","type":"integer"},"portals":{"items":{"type":"string"},"type":"array"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"targetPortal":{"type":"string"}},"required":["targetPortal","iqn","lun"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"nfs":{"properties":{"path":{"type":"string"},"readOnly":{"type":"boolean"},"server":{"type":"string"}},"required":["server","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"persistentVolumeClaim":{"properties":{"claimName":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["claimName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"photonPersistentDisk":{"properties":{"fsType":{"type":"string"},"pdID":{"type":"string"}},"required":["pdID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"portworxVolume":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"projected":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"sources":{"items":{"properties":{"clusterTrustBundle":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"signerName":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"configMap":{"properties":{"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"downwardAPI":{"properties":{"items":{"items":{"properties":{"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podCertificate":{"properties":{"certificateChainPath":{"type":"string"},"credentialBundlePath":{"type":"string"},"keyPath":{"type":"string"},"keyType":{"type":"string"},"maxExpirationSeconds":{"format":"int32","type":"integer"},"signerName":{"type":"string"},"userAnnotations":{"additionalProperties":{"type":"string"},"type":"object"}},"required":["signerName","keyType"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secret":{"properties":{"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"serviceAccountToken":{"properties":{"audience":{"type":"string"},"expirationSeconds":{"format":"int64","type":"integer"},"path":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"quobyte":{"properties":{"group":{"type":"string"},"readOnly":{"type":"boolean"},"registry":{"type":"string"},"tenant":{"type":"string"},"user":{"type":"string"},"volume":{"type":"string"}},"required":["registry","volume"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"rbd":{"properties":{"fsType":{"type":"string"},"image":{"type":"string"},"keyring":{"type":"string"},"monitors":{"items":{"type":"string"},"type":"array"},"pool":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"user":{"type":"string"}},"required":["monitors","image"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"scaleIO":{"properties":{"fsType":{"type":"string"},"gateway":{"type":"string"},"protectionDomain":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"sslEnabled":{"type":"boolean"},"storageMode":{"type":"string"},"storagePool":{"type":"string"},"system":{"type":"string"},"volumeName":{"type":"string"}},"required":["gateway","system","secretRef"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secret":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"optional":{"type":"boolean"},"secretName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"storageos":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"volumeName":{"type":"string"},"volumeNamespace":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"vsphereVolume":{"properties":{"fsType":{"type":"string"},"storagePolicyID":{"type":"string"},"storagePolicyName":{"type":"string"},"volumePath":{"type":"string"}},"required":["volumePath"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                        imagePullSecrets:
                          type: array
                          items:
                            properties:
                              name:
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        resourceClaims:
                          type: array
                          items:
                            properties:
                              name:
                                type: string
                              resourceClaimName:
                                type: string
                              resourceClaimTemplateName:
                                type: string
                              source:
                                properties:
                                  resourceClaimName:
                                    type: string
                                  resourceClaimTemplateName:
                                    type: string
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        containers:
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                type: string
                              env:
                                type: array
                                items: {"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                              volumeMounts:
                                type: array
                                items:
                                  properties:
                                    mountPath:
                                      type: string
                                    mountPropagation:
                                      type: string
                                    name:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    recursiveReadOnly:
                                      type: string
                                    subPath:
                                      type: string
                                    subPathExpr:
                                      type: string
                                  required:
                                  - name
                                  - mountPath
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              securityContext: {"properties":{"allowPrivilegeEscalation":{"type":"boolean"},"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"capabilities":{"properties":{"add":{"items":{"type":"string"},"type":"array"},"drop":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"privileged":{"type":"boolean"},"procMount":{"type":"string"},"readOnlyRootFilesystem":{"type":"boolean"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}
                              resources:
                                properties:
                                  claims:
                                    items:
                                      properties:
                                        name:
                                          type: string
                                        request:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: array
                                  limits:
                                    additionalProperties:
                                      maxItems: 0
                                      maxProperties: 0
                                      minItems: 1
                                      minProperties: 1
                                      not:
                                        enum:
                                        - true
                                        - false
                                      pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: object
                                  requests:
                                    additionalProperties:
                                      maxItems: 0
                                      maxProperties: 0
                                      minItems: 1
                                      minProperties: 1
                                      not:
                                        enum:
                                        - true
                                        - false
                                      pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: object
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                        initContainers:
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                type: string
                              env:
                                type: array
                                items: {"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                              volumeMounts:
                                type: array
                                items:
                                  properties:
                                    mountPath:
                                      type: string
                                    mountPropagation:
                                      type: string
                                    name:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    recursiveReadOnly:
                                      type: string
                                    subPath:
                                      type: string
                                    subPathExpr:
                                      type: string
                                  required:
                                  - name
                                  - mountPath
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              securityContext: {"properties":{"allowPrivilegeEscalation":{"type":"boolean"},"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"capabilities":{"properties":{"add":{"items":{"type":"string"},"type":"array"},"drop":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"privileged":{"type":"boolean"},"procMount":{"type":"string"},"readOnlyRootFilesystem":{"type":"boolean"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}
                              resources:
                                properties:
                                  claims:
                                    items:
                                      properties:
                                        name:
                                          type: string
                                        request:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: array
                                  limits:
                                    additionalProperties:
                                      maxItems: 0
                                      maxProperties: 0
                                      minItems: 1
                                      minProperties: 1
                                      not:
                                        enum:
                                        - true
                                        - false
                                      pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: object
                                  requests:
                                    additionalProperties:
                                      maxItems: 0
                                      maxProperties: 0
                                      minItems: 1
                                      minProperties: 1
                                      not:
                                        enum:
                                        - true
                                        - false
                                      pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: object
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                  required:
                  - targetJobs
                maxItems: 100
                description: Trainer 2.1's form of runtimePatches, applied before those.
              labels:
                type: object
                additionalProperties:
                  type: string
                description: Trainer 2.1's patch of the JobSet's metadata.
              annotations:
                type: object
                additionalProperties:
                  type: string
                description: Trainer 2.1's patch of the JobSet's metadata.
              suspend:
                type: boolean
                description: While true, the job runs no pod.
                default: false
              activeDeadlineSeconds:
                type: integer
                minimum: 1
                format: int64
                description: Seconds from its creation, or its last resume, until the job fails.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: field is immutable
              managedBy:
                type: string
                enum:
                - trainer.kubeflow.org/trainjob-controller
                - kueue.x-k8s.io/multikueue
                description: Who runs the job. trainwarden leaves MultiKueue's jobs alone.
                default: trainer.kubeflow.org/trainjob-controller
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: field is immutable
            required:
            - runtimeRef
            description: What to run.
            x-kubernetes-validations:
            - rule: has(self.trainer) == has(oldSelf.trainer)
              message: trainer cannot be added or removed
            - rule: has(self.initializer) == has(oldSelf.initializer)
              message: initializer cannot be added or removed
            - rule: has(self.activeDeadlineSeconds) == has(oldSelf.activeDeadlineSeconds)
              message: activeDeadlineSeconds cannot be added or removed
            - rule: self.suspend || oldSelf.suspend || !(has(oldSelf.runtimePatches) && oldSelf.runtimePatches.exists(p,
                p.manager == 'kueue.x-k8s.io/manager')) || (has(self.runtimePatches) && self.runtimePatches.exists(p,
                p.manager == 'kueue.x-k8s.io/manager'))
              message: Kueue's entry in runtimePatches must stay while the job runs; kubectl apply would
                remove it, so use kubectl edit
          status:
            type: object
            description: What the controller last saw.
            properties:
              conditions:
                type: array
                description: Blocked, Suspended, Complete or Failed. A healthy run has none.
                items:
                  type: object
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                      format: int64
              jobsStatus:
                type: array
                description: For each replicated job, counts of the Jobs that it stands for.
                items:
                  type: object
                  required:
                  - name
                  - ready
                  - active
                  - suspended
                  - succeeded
                  - failed
                  properties:
                    name:
                      type: string
                    ready:
                      type: integer
                      format: int32
                      description: All of whose pods are Ready or have succeeded.
                    active:
                      type: integer
                      format: int32
                      description: That have a pod which has not ended or gone.
                    suspended:
                      type: integer
                      format: int32
                      description: That are suspended.
                    succeeded:
                      type: integer
                      format: int32
                      description: That have succeeded, and will not run again.
                    failed:
                      type: integer
                      format: int32
                      description: That failed the TrainJob.
              trainerStatus:
                type: object
                description: Its progress, with the annotation trainwarden.io/trainer-status.
                x-kubernetes-preserve-unknown-fields: true

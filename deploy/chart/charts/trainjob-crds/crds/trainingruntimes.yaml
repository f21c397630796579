# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingruntimes.trainer.kubeflow.org
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: trainer.kubeflow.org
  scope: Namespaced
  names:
    kind: TrainingRuntime
    listKind: TrainingRuntimeList
    plural: trainingruntimes
    singular: trainingruntime
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: A runtime for the TrainJobs of one namespace.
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
              mlPolicy:
                type: object
                properties:
                  numNodes:
                    type: integer
                    minimum: 1
                    format: int32
                    maximum: 10000
                  torch:
                    type: object
                    properties:
                      numProcPerNode:
                        x-kubernetes-int-or-string: true
                        pattern: ^(auto|cpu|gpu)$
                        minimum: 1
                        maximum: 2147483647
                        description: Trainer 2.1's default for a job's.
                      envInjection:
                        type: object
                        properties:
                          targets:
                            type: array
                            items:
                              type: object
                              properties:
                                jobName:
                                  type: string
                                containerNames:
                                  type: array
                                  items:
                                    type: string
                              required:
                              - jobName
                        description: Other containers that get the PET_ variables.
                  mpi:
                    type: object
                    properties:
                      numProcPerNode:
                        type: integer
                        minimum: 1
                        format: int32
                        maximum: 2147483647
                        default: 1
                      mpiImplementation:
                        type: string
                        enum:
                        - OpenMPI
                        - ''
                        default: OpenMPI
                      sshAuthMountPath:
                        type: string
                        default: /root/.ssh
                      runLauncherAsNode:
                        type: boolean
                        default: false
                  jax:
                    type: object
                  xgboost:
                    type: object
                  flux:
                    type: object
                    properties:
                      numProcPerNode:
                        type: integer
                        minimum: 1
                        format: int32
                        maximum: 2147483647
                        default: 1
                description: How the nodes find each other.
                x-kubernetes-validations:
                - rule: '[has(self.torch), has(self.mpi), has(self.jax), has(self.xgboost), has(self.flux)].filter(x,
                    x).size() <= 1'
                  message: only one policy can be set
              podGroupPolicy:
                type: object
                properties:
                  coscheduling:
                    type: object
                    properties:
                      scheduleTimeoutSeconds:
                        type: integer
                        minimum: 0
                        format: int32
                        maximum: 2147483647
                        default: 60
                  volcano:
                    type: object
                    properties:
                      networkTopology:
                        type: object
                        properties:
                          mode:
                            type: string
                            enum:
                            - hard
                            - soft
                            default: hard
                          highestTierAllowed:
                            type: integer
                            minimum: 0
                            format: int32
                            maximum: 2147483647
                            default: 1
                description: Gives the training pods a PodGroup.
              scheduling:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: Not served.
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
                              pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$
                            replicas:
                              type: integer
                              minimum: 0
                              format: int32
                              maximum: 2147483647
                              description: How many Jobs.
                              default: 1
                            groupName:
                              type: string
                              default: default
                            dependsOn:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  status:
                                    type: string
                                    enum:
                                    - Ready
                                    - Complete
                                required:
                                - name
                                - status
                              maxItems: 5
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
                                        spec: {"properties":{"activeDeadlineSeconds":{"format":"int64","type":"integer"},"affinity":{"properties":{"nodeAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"preference":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchFields":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","preference"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"properties":{"nodeSelectorTerms":{"items":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchFields":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"required":["nodeSelectorTerms"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"podAffinityTerm":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","podAffinityTerm"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podAntiAffinity":{"properties":{"preferredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"podAffinityTerm":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"weight":{"format":"int32","type":"integer"}},"required":["weight","podAffinityTerm"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"requiredDuringSchedulingIgnoredDuringExecution":{"items":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"mismatchLabelKeys":{"items":{"type":"string"},"type":"array"},"namespaceSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"namespaces":{"items":{"type":"string"},"type":"array"},"topologyKey":{"type":"string"}},"required":["topologyKey"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"automountServiceAccountToken":{"type":"boolean"},"containers":{"items":{"properties":{"args":{"items":{"type":"string"},"type":"array"},"command":{"items":{"type":"string"},"type":"array"},"env":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"envFrom":{"items":{"properties":{"configMapRef":{"properties":{"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"prefix":{"type":"string"},"secretRef":{"properties":{"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"image":{"type":"string"},"imagePullPolicy":{"type":"string"},"lifecycle":{"properties":{"postStart":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"sleep":{"properties":{"seconds":{"format":"int64","type":"integer"}},"required":["seconds"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"preStop":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"sleep":{"properties":{"seconds":{"format":"int64","type":"integer"}},"required":["seconds"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"stopSignal":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"livenessProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"ports":{"items":{"properties":{"containerPort":{"format":"int32","type":"integer"},"hostIP":{"type":"string"},"hostPort":{"format":"int32","type":"integer"},"name":{"type":"string"},"protocol":{"type":"string"}},"required":["containerPort"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"readinessProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"resizePolicy":{"items":{"properties":{"resourceName":{"type":"string"},"restartPolicy":{"type":"string"}},"required":["resourceName","restartPolicy"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"resources":{"properties":{"claims":{"items":{"properties":{"name":{"type":"string"},"request":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"limits":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"},"requests":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"restartPolicy":{"type":"string"},"restartPolicyRules":{"items":{"properties":{"action":{"type":"string"},"exitCodes":{"properties":{"operator":{"type":"string"},"values":{"items":{"format":"int32","type":"integer"},"type":"array"}},"required":["operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["action"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"securityContext":{"properties":{"allowPrivilegeEscalation":{"type":"boolean"},"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"capabilities":{"properties":{"add":{"items":{"type":"string"},"type":"array"},"drop":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"privileged":{"type":"boolean"},"procMount":{"type":"string"},"readOnlyRootFilesystem":{"type":"boolean"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"startupProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"stdin":{"type":"boolean"},"stdinOnce":{"type":"boolean"},"terminationMessagePath":{"type":"string"},"terminationMessagePolicy":{"type":"string"},"tty":{"type":"boolean"},"volumeDevices":{"items":{"properties":{"devicePath":{"type":"string"},"name":{"type":"string"}},"required":["name","devicePath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"volumeMounts":{"items":{"properties":{"mountPath":{"type":"string"},"mountPropagation":{"type":"string"},"name":{"type":"string"},"readOnly":{"type":"boolean"},"recursiveReadOnly":{"type":"string"},"subPath":{"type":"string"},"subPathExpr":{"type":"string"}},"required":["name","mountPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"workingDir":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"dnsConfig":{"properties":{"nameservers":{"items":{"type":"string"},"type":"array"},"options":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"searches":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"dnsPolicy":{"type":"string"},"enableServiceLinks":{"type":"boolean"},"ephemeralContainers":{"items":{"properties":{"args":{"items":{"type":"string"},"type":"array"},"command":{"items":{"type":"string"},"type":"array"},"env":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"envFrom":{"items":{"properties":{"configMapRef":{"properties":{"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"prefix":{"type":"string"},"secretRef":{"properties":{"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"image":{"type":"string"},"imagePullPolicy":{"type":"string"},"lifecycle":{"properties":{"postStart":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"sleep":{"properties":{"seconds":{"format":"int64","type":"integer"}},"required":["seconds"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"preStop":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"sleep":{"properties":{"seconds":{"format":"int64","type":"integer"}},"required":["seconds"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"stopSignal":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"livenessProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"ports":{"items":{"properties":{"containerPort":{"format":"int32","type":"integer"},"hostIP":{"type":"string"},"hostPort":{"format":"int32","type":"integer"},"name":{"type":"string"},"protocol":{"type":"string"}},"required":["containerPort"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"readinessProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"resizePolicy":{"items":{"properties":{"resourceName":{"type":"string"},"restartPolicy":{"type":"string"}},"required":["resourceName","restartPolicy"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"resources":{"properties":{"claims":{"items":{"properties":{"name":{"type":"string"},"request":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"limits":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"},"requests":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"restartPolicy":{"type":"string"},"restartPolicyRules":{"items":{"properties":{"action":{"type":"string"},"exitCodes":{"properties":{"operator":{"type":"string"},"values":{"items":{"format":"int32","type":"integer"},"type":"array"}},"required":["operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["action"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"securityContext":{"properties":{"allowPrivilegeEscalation":{"type":"boolean"},"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"capabilities":{"properties":{"add":{"items":{"type":"string"},"type":"array"},"drop":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"privileged":{"type":"boolean"},"procMount":{"type":"string"},"readOnlyRootFilesystem":{"type":"boolean"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"startupProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"stdin":{"type":"boolean"},"stdinOnce":{"type":"boolean"},"targetContainerName":{"type":"string"},"terminationMessagePath":{"type":"string"},"terminationMessagePolicy":{"type":"string"},"tty":{"type":"boolean"},"volumeDevices":{"items":{"properties":{"devicePath":{"type":"string"},"name":{"type":"string"}},"required":["name","devicePath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"volumeMounts":{"items":{"properties":{"mountPath":{"type":"string"},"mountPropagation":{"type":"string"},"name":{"type":"string"},"readOnly":{"type":"boolean"},"recursiveReadOnly":{"type":"string"},"subPath":{"type":"string"},"subPathExpr":{"type":"string"}},"required":["name","mountPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"workingDir":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"hostAliases":{"items":{"properties":{"hostnames":{"items":{"type":"string"},"type":"array"},"ip":{"type":"string"}},"required":["ip"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"hostIPC":{"type":"boolean"},"hostNetwork":{"type":"boolean"},"hostPID":{"type":"boolean"},"hostUsers":{"type":"boolean"},"hostname":{"type":"string"},"hostnameOverride":{"type":"string"},"imagePullSecrets":{"items":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"initContainers":{"items":{"properties":{"args":{"items":{"type":"string"},"type":"array"},"command":{"items":{"type":"string"},"type":"array"},"env":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"},"valueFrom":{"properties":{"configMapKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fileKeyRef":{"properties":{"key":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"volumeName":{"type":"string"}},"required":["volumeName","path","key"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secretKeyRef":{"properties":{"key":{"type":"string"},"name":{"type":"string"},"optional":{"type":"boolean"}},"required":["key"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"envFrom":{"items":{"properties":{"configMapRef":{"properties":{"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"prefix":{"type":"string"},"secretRef":{"properties":{"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"image":{"type":"string"},"imagePullPolicy":{"type":"string"},"lifecycle":{"properties":{"postStart":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"sleep":{"properties":{"seconds":{"format":"int64","type":"integer"}},"required":["seconds"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"preStop":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"sleep":{"properties":{"seconds":{"format":"int64","type":"integer"}},"required":["seconds"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"stopSignal":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"livenessProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"ports":{"items":{"properties":{"containerPort":{"format":"int32","type":"integer"},"hostIP":{"type":"string"},"hostPort":{"format":"int32","type":"integer"},"name":{"type":"string"},"protocol":{"type":"string"}},"required":["containerPort"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"readinessProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"resizePolicy":{"items":{"properties":{"resourceName":{"type":"string"},"restartPolicy":{"type":"string"}},"required":["resourceName","restartPolicy"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"resources":{"properties":{"claims":{"items":{"properties":{"name":{"type":"string"},"request":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"limits":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"},"requests":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"restartPolicy":{"type":"string"},"restartPolicyRules":{"items":{"properties":{"action":{"type":"string"},"exitCodes":{"properties":{"operator":{"type":"string"},"values":{"items":{"format":"int32","type":"integer"},"type":"array"}},"required":["operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["action"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"securityContext":{"properties":{"allowPrivilegeEscalation":{"type":"boolean"},"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"capabilities":{"properties":{"add":{"items":{"type":"string"},"type":"array"},"drop":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"privileged":{"type":"boolean"},"procMount":{"type":"string"},"readOnlyRootFilesystem":{"type":"boolean"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"startupProbe":{"properties":{"exec":{"properties":{"command":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"failureThreshold":{"format":"int32","type":"integer"},"grpc":{"properties":{"port":{"format":"int32","type":"integer"},"service":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"httpGet":{"properties":{"host":{"type":"string"},"httpHeaders":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"path":{"type":"string"},"port":{"x-kubernetes-int-or-string":true},"scheme":{"type":"string"}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"initialDelaySeconds":{"format":"int32","type":"integer"},"periodSeconds":{"format":"int32","type":"integer"},"successThreshold":{"format":"int32","type":"integer"},"tcpSocket":{"properties":{"host":{"type":"string"},"port":{"x-kubernetes-int-or-string":true}},"required":["port"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"timeoutSeconds":{"format":"int32","type":"integer"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"stdin":{"type":"boolean"},"stdinOnce":{"type":"boolean"},"terminationMessagePath":{"type":"string"},"terminationMessagePolicy":{"type":"string"},"tty":{"type":"boolean"},"volumeDevices":{"items":{"properties":{"devicePath":{"type":"string"},"name":{"type":"string"}},"required":["name","devicePath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"volumeMounts":{"items":{"properties":{"mountPath":{"type":"string"},"mountPropagation":{"type":"string"},"name":{"type":"string"},"readOnly":{"type":"boolean"},"recursiveReadOnly":{"type":"string"},"subPath":{"type":"string"},"subPathExpr":{"type":"string"}},"required":["name","mountPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"workingDir":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"nodeName":{"type":"string"},"nodeSelector":{"additionalProperties":{"type":"string"},"type":"object"},"os":{"properties":{"name":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"overhead":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"},"preemptionPolicy":{"type":"string"},"priority":{"format":"int32","type":"integer"},"priorityClassName":{"type":"string"},"readinessGates":{"items":{"properties":{"conditionType":{"type":"string"}},"required":["conditionType"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"resourceClaims":{"items":{"properties":{"name":{"type":"string"},"resourceClaimName":{"type":"string"},"resourceClaimTemplateName":{"type":"string"},"source":{"properties":{"resourceClaimName":{"type":"string"},"resourceClaimTemplateName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"resources":{"properties":{"claims":{"items":{"properties":{"name":{"type":"string"},"request":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"limits":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"},"requests":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"restartPolicy":{"type":"string"},"runtimeClassName":{"type":"string"},"schedulerName":{"type":"string"},"schedulingGates":{"items":{"properties":{"name":{"type":"string"}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"schedulingGroup":{"properties":{"podGroupName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"securityContext":{"properties":{"appArmorProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"fsGroup":{"format":"int64","type":"integer"},"fsGroupChangePolicy":{"type":"string"},"runAsGroup":{"format":"int64","type":"integer"},"runAsNonRoot":{"type":"boolean"},"runAsUser":{"format":"int64","type":"integer"},"seLinuxChangePolicy":{"type":"string"},"seLinuxOptions":{"properties":{"level":{"type":"string"},"role":{"type":"string"},"type":{"type":"string"},"user":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"seccompProfile":{"properties":{"localhostProfile":{"type":"string"},"type":{"type":"string"}},"required":["type"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"supplementalGroups":{"items":{"format":"int64","type":"integer"},"type":"array"},"supplementalGroupsPolicy":{"type":"string"},"sysctls":{"items":{"properties":{"name":{"type":"string"},"value":{"type":"string"}},"required":["name","value"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"windowsOptions":{"properties":{"gmsaCredentialSpec":{"type":"string"},"gmsaCredentialSpecName":{"type":"string"},"hostProcess":{"type":"boolean"},"runAsUserName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"serviceAccount":{"type":"string"},"serviceAccountName":{"type":"string"},"setHostnameAsFQDN":{"type":"boolean"},"shareProcessNamespace":{"type":"boolean"},"subdomain":{"type":"string"},"terminationGracePeriodSeconds":{"format":"int64","type":"integer"},"tolerations":{"items":{"properties":{"effect":{"type":"string"},"key":{"type":"string"},"operator":{"type":"string"},"tolerationSeconds":{"format":"int64","type":"integer"},"value":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"topologySpreadConstraints":{"items":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"matchLabelKeys":{"items":{"type":"string"},"type":"array"},"maxSkew":{"format":"int32","type":"integer"},"minDomains":{"format":"int32","type":"integer"},"nodeAffinityPolicy":{"type":"string"},"nodeTaintsPolicy":{"type":"string"},"topologyKey":{"type":"string"},"whenUnsatisfiable":{"type":"string"}},"required":["maxSkew","topologyKey","whenUnsatisfiable"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"volumes":{"items":{"properties":{"awsElasticBlockStore":{"properties":{"fsType":{"type":"string"},"partition":{"format":"int32","type":"integer"},"readOnly":{"type":"boolean"},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"azureDisk":{"properties":{"cachingMode":{"type":"string"},"diskName":{"type":"string"},"diskURI":{"type":"string"},"fsType":{"type":"string"},"kind":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["diskName","diskURI"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"azureFile":{"properties":{"readOnly":{"type":"boolean"},"secretName":{"type":"string"},"shareName":{"type":"string"}},"required":["secretName","shareName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"cephfs":{"properties":{"monitors":{"items":{"type":"string"},"type":"array"},"path":{"type":"string"},"readOnly":{"type":"boolean"},"secretFile":{"type":"string"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"user":{"type":"string"}},"required":["monitors"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"cinder":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"configMap":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"csi":{"properties":{"driver":{"type":"string"},"fsType":{"type":"string"},"nodePublishSecretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"readOnly":{"type":"boolean"},"volumeAttributes":{"additionalProperties":{"type":"string"},"type":"object"}},"required":["driver"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"downwardAPI":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"emptyDir":{"properties":{"medium":{"type":"string"},"sizeLimit":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"ephemeral":{"properties":{"volumeClaimTemplate":{"properties":{"metadata":{"type":"object","x-kubernetes-preserve-unknown-fields":true},"spec":{"properties":{"accessModes":{"items":{"type":"string"},"type":"array"},"dataSource":{"properties":{"apiGroup":{"type":"string"},"kind":{"type":"string"},"name":{"type":"string"}},"required":["kind","name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"dataSourceRef":{"properties":{"apiGroup":{"type":"string"},"kind":{"type":"string"},"name":{"type":"string"},"namespace":{"type":"string"}},"required":["kind","name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"resources":{"properties":{"limits":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"},"requests":{"additionalProperties":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"selector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"storageClassName":{"type":"string"},"volumeAttributesClassName":{"type":"string"},"volumeMode":{"type":"string"},"volumeName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["spec"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"fc":{"properties":{"fsType":{"type":"string"},"lun":{"format":"int32","type":"integer"},"readOnly":{"type":"boolean"},"targetWWNs":{"items":{"type":"string"},"type":"array"},"wwids":{"items":{"type":"string"},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"flexVolume":{"properties":{"driver":{"type":"string"},"fsType":{"type":"string"},"options":{"additionalProperties":{"type":"string"},"type":"object"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["driver"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"flocker":{"properties":{"datasetName":{"type":"string"},"datasetUUID":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"gcePersistentDisk":{"properties":{"fsType":{"type":"string"},"partition":{"format":"int32","type":"integer"},"pdName":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["pdName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"gitRepo":{"properties":{"directory":{"type":"string"},"repository":{"type":"string"},"revision":{"type":"string"}},"required":["repository"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"glusterfs":{"properties":{"endpoints":{"type":"string"},"path":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["endpoints","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"hostPath":{"properties":{"path":{"type":"string"},"type":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"image":{"properties":{"pullPolicy":{"type":"string"},"reference":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"iscsi":{"properties":{"chapAuthDiscovery":{"type":"boolean"},"chapAuthSession":{"type":"boolean"},"fsType":{"type":"string"},"initiatorName":{"type":"string"},"iqn":{"type":"string"},"iscsiInterface":{"type":"string"},"lun":{"format":"int32","type":"integer"},"portals":{"items":{"type":"string"},"type":"array"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"targetPortal":{"type":"string"}},"required":["targetPortal","iqn","lun"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"nfs":{"properties":{"path":{"type":"string"},"readOnly":{"type":"boolean"},"server":{"type":"string"}},"required":["server","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"persistentVolumeClaim":{"properties":{"claimName":{"type":"string"},"readOnly":{"type":"boolean"}},"required":["claimName"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"photonPersistentDisk":{"properties":{"fsType":{"type":"string"},"pdID":{"type":"string"}},"required":["pdID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"portworxVolume":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"volumeID":{"type":"string"}},"required":["volumeID"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"projected":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"sources":{"items":{"properties":{"clusterTrustBundle":{"properties":{"labelSelector":{"properties":{"matchExpressions":{"items":{"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"items":{"type":"string"},"type":"array"}},"required":["key","operator"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"matchLabels":{"additionalProperties":{"type":"string"},"type":"object"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"name":{"type":"string"},"optional":{"type":"boolean"},"path":{"type":"string"},"signerName":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"configMap":{"properties":{"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"downwardAPI":{"properties":{"items":{"items":{"properties":{"fieldRef":{"properties":{"apiVersion":{"type":"string"},"fieldPath":{"type":"string"}},"required":["fieldPath"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"},"resourceFieldRef":{"properties":{"containerName":{"type":"string"},"divisor":{"maxItems":0,"maxProperties":0,"minItems":1,"minProperties":1,"not":{"enum":[true,false]},"pattern":"^\\+?([0-9]{1,20}(\\.[0-9]{0,20})?|\\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$","x-kubernetes-preserve-unknown-fields":true},"resource":{"type":"string"}},"required":["resource"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"podCertificate":{"properties":{"certificateChainPath":{"type":"string"},"credentialBundlePath":{"type":"string"},"keyPath":{"type":"string"},"keyType":{"type":"string"},"maxExpirationSeconds":{"format":"int32","type":"integer"},"signerName":{"type":"string"},"userAnnotations":{"additionalProperties":{"type":"string"},"type":"object"}},"required":["signerName","keyType"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secret":{"properties":{"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"name":{"type":"string"},"optional":{"type":"boolean"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"serviceAccountToken":{"properties":{"audience":{"type":"string"},"expirationSeconds":{"format":"int64","type":"integer"},"path":{"type":"string"}},"required":["path"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"quobyte":{"properties":{"group":{"type":"string"},"readOnly":{"type":"boolean"},"registry":{"type":"string"},"tenant":{"type":"string"},"user":{"type":"string"},"volume":{"type":"string"}},"required":["registry","volume"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"rbd":{"properties":{"fsType":{"type":"string"},"image":{"type":"string"},"keyring":{"type":"string"},"monitors":{"items":{"type":"string"},"type":"array"},"pool":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"user":{"type":"string"}},"required":["monitors","image"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"scaleIO":{"properties":{"fsType":{"type":"string"},"gateway":{"type":"string"},"protectionDomain":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"sslEnabled":{"type":"boolean"},"storageMode":{"type":"string"},"storagePool":{"type":"string"},"system":{"type":"string"},"volumeName":{"type":"string"}},"required":["gateway","system","secretRef"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"secret":{"properties":{"defaultMode":{"format":"int32","type":"integer"},"items":{"items":{"properties":{"key":{"type":"string"},"mode":{"format":"int32","type":"integer"},"path":{"type":"string"}},"required":["key","path"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"optional":{"type":"boolean"},"secretName":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"storageos":{"properties":{"fsType":{"type":"string"},"readOnly":{"type":"boolean"},"secretRef":{"properties":{"name":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"volumeName":{"type":"string"},"volumeNamespace":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true},"vsphereVolume":{"properties":{"fsType":{"type":"string"},"storagePolicyID":{"type":"string"},"storagePolicyName":{"type":"string"},"volumePath":{"type":"string"}},"required":["volumePath"],"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["name"],"type":"object","x-kubernetes-preserve-unknown-fields":true},"type":"array"},"workloadRef":{"properties":{"name":{"type":"string"},"podGroup":{"type":"string"},"podGroupReplicaKey":{"type":"string"}},"type":"object","x-kubernetes-preserve-unknown-fields":true}},"required":["containers"],"type":"object","x-kubernetes-preserve-unknown-fields":true}
                                      required:
                                      - spec
                                      description: The pods.
                                    parallelism:
                                      type: integer
                                      minimum: 0
                                      format: int32
                                      maximum: 10000
                                      description: How many pods.
                                    backoffLimit:
                                      type: integer
                                      minimum: 0
                                      format: int32
                                      maximum: 2147483647
                                      description: Restarts and replaced pods allowed.
                                    podFailurePolicy:
                                      type: object
                                      properties:
                                        rules:
                                          type: array
                                          items:
                                            type: object
                                            properties:
                                              action:
                                                type: string
                                                enum:
                                                - FailJob
                                                - Ignore
                                                - Count
                                                - FailIndex
                                              onExitCodes:
                                                type: object
                                                properties:
                                                  containerName:
                                                    type: string
                                                  operator:
                                                    type: string
                                                    enum:
                                                    - In
                                                    - NotIn
                                                  values:
                                                    type: array
                                                    items:
                                                      type: integer
                                                      minimum: 0
                                                      format: int32
                                                      maximum: 2147483647
                                                required:
                                                - operator
                                                - values
                                              onPodConditions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    type:
                                                      type: string
                                                    status:
                                                      type: string
                                                  required:
                                                  - type
                                            required:
                                            - action
                                          maxItems: 20
                                    activeDeadlineSeconds:
                                      type: integer
                                      minimum: 1
                                      format: int64
                                    completionMode:
                                      type: string
                                      enum:
                                      - Indexed
                                      - NonIndexed
                                    completions:
                                      type: integer
                                      minimum: 0
                                      format: int32
                                      maximum: 2147483647
                                    podReplacementPolicy:
                                      type: string
                                    suspend:
                                      type: boolean
                                    ttlSecondsAfterFinished:
                                      type: integer
                                      minimum: 0
                                      format: int32
                                      maximum: 2147483647
                                    manualSelector:
                                      type: boolean
                                    scheduling:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      description: Not served.
                                    selector:
                                      type: object
                                      properties:
                                        matchLabels:
                                          type: object
                                          additionalProperties:
                                            type: string
                                        matchExpressions:
                                          type: array
                                          items:
                                            type: object
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                type: array
                                                items:
                                                  type: string
                                            required:
                                            - key
                                            - operator
                                    managedBy:
                                      type: string
                                    backoffLimitPerIndex:
                                      type: integer
                                      minimum: 0
                                      format: int32
                                      maximum: 2147483647
                                      description: Replaced pods allowed for each index.
                                    maxFailedIndexes:
                                      type: integer
                                      minimum: 0
                                      format: int32
                                      maximum: 2147483647
                                      description: How many indexes may fail while others go on.
                                    successPolicy:
                                      type: object
                                      properties:
                                        rules:
                                          type: array
                                          items:
                                            type: object
                                            properties:
                                              succeededCount:
                                                type: integer
                                                minimum: 1
                                                format: int32
                                                maximum: 2147483647
                                              succeededIndexes:
                                                type: string
                                                pattern: ^([0-9]{1,9}(-[0-9]{1,9})?(,[0-9]{1,9}(-[0-9]{1,9})?)*)$
                                          maxItems: 20
                                  required:
                                  - template
                              required:
                              - spec
                          required:
                          - name
                          - template
                        maxItems: 100
                        x-kubernetes-list-type: map
                        x-kubernetes-list-map-keys:
                        - name
                      network:
                        type: object
                        properties:
                          enableDNSHostnames:
                            type: boolean
                          publishNotReadyAddresses:
                            type: boolean
                          subdomain:
                            type: string
                            pattern: ^(([a-z]([-a-z0-9]{0,61}[a-z0-9])?)?)$
                      successPolicy:
                        type: object
                        properties:
                          operator:
                            type: string
                            enum:
                            - All
                            - Any
                          targetReplicatedJobs:
                            type: array
                            items:
                              type: string
                      failurePolicy:
                        type: object
                        properties:
                          maxRestarts:
                            type: integer
                            minimum: 0
                            format: int32
                            maximum: 2147483647
                          restartStrategy:
                            type: string
                            enum:
                            - Recreate
                            - BlockingRecreate
                            - InPlaceRestart
                          rules:
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  type: string
                                action:
                                  type: string
                                  enum:
                                  - FailJobSet
                                  - RestartJobSet
                                  - RestartJobSetAndIgnoreMaxRestarts
                                  - RestartJob
                                  - RestartJobAndIgnoreMaxRestarts
                                targetReplicatedJobs:
                                  type: array
                                  items:
                                    type: string
                                onJobFailureReasons:
                                  type: array
                                  items:
                                    type: string
                                    enum:
                                    - BackoffLimitExceeded
                                    - DeadlineExceeded
                                    - PodFailurePolicy
                                    - FailedIndexes
                                    - MaxFailedIndexesExceeded
                                onJobFailureMessagePatterns:
                                  type: array
                                  items:
                                    type: string
                                  maxItems: 20
                              required:
                              - name
                              - action
                            maxItems: 100
                        description: What the failure of a Job leads to. Without it, the TrainJob fails.
                      startupPolicy:
                        type: object
                        properties:
                          startupPolicyOrder:
                            type: string
                            enum:
                            - AnyOrder
                            - InOrder
                      coordinator:
                        type: object
                        properties:
                          replicatedJob:
                            type: string
                          jobIndex:
                            type: integer
                            minimum: 0
                            format: int32
                            maximum: 2147483647
                          podIndex:
                            type: integer
                            minimum: 0
                            format: int32
                            maximum: 2147483647
                        required:
                        - replicatedJob
                      volumeClaimPolicies:
                        type: array
                        items:
                          type: object
                          properties:
                            templates:
                              type: array
                              items:
                                type: object
                                properties:
                                  apiVersion:
                                    type: string
                                  kind:
                                    type: string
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
                                        pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$
                                      namespace:
                                        type: string
                                        description: Not used.
                                      generateName:
                                        type: string
                                        description: Not used.
                                      creationTimestamp:
                                        type: string
                                        description: Not used. Go clients send it as null.
                                    required:
                                    - name
                                  spec:
                                    type: object
                                    properties:
                                      accessModes:
                                        type: array
                                        items:
                                          type: string
                                      resources:
                                        type: object
                                        properties:
                                          requests:
                                            type: object
                                            additionalProperties:
                                              x-kubernetes-preserve-unknown-fields: true
                                              pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                              not:
                                                enum:
                                                - true
                                                - false
                                              minItems: 1
                                              maxItems: 0
                                              minProperties: 1
                                              maxProperties: 0
                                          limits:
                                            type: object
                                            additionalProperties:
                                              x-kubernetes-preserve-unknown-fields: true
                                              pattern: ^\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                                              not:
                                                enum:
                                                - true
                                                - false
                                              minItems: 1
                                              maxItems: 0
                                              minProperties: 1
                                              maxProperties: 0
                                      selector:
                                        type: object
                                        properties:
                                          matchLabels:
                                            type: object
                                            additionalProperties:
                                              type: string
                                          matchExpressions:
                                            type: array
                                            items:
                                              type: object
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  type: array
                                                  items:
                                                    type: string
                                              required:
                                              - key
                                              - operator
                                      dataSource:
                                        type: object
                                        properties:
                                          apiGroup:
                                            type: string
                                          kind:
                                            type: string
                                          name:
                                            type: string
                                          namespace:
                                            type: string
                                        required:
                                        - kind
                                        - name
                                      dataSourceRef:
                                        type: object
                                        properties:
                                          apiGroup:
                                            type: string
                                          kind:
                                            type: string
                                          name:
                                            type: string
                                          namespace:
                                            type: string
                                        required:
                                        - kind
                                        - name
                                      storageClassName:
                                        type: string
                                      volumeAttributesClassName:
                                        type: string
                                      volumeMode:
                                        type: string
                                      volumeName:
                                        type: string
                                    x-kubernetes-preserve-unknown-fields: true
                                  status:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                    description: Not used.
                                required:
                                - metadata
                                - spec
                              maxItems: 50
                            retentionPolicy:
                              type: object
                              properties:
                                whenDeleted:
                                  type: string
                                  enum:
                                  - Delete
                                  - Retain
                        maxItems: 50
                      ttlSecondsAfterFinished:
                        type: integer
                        minimum: 0
                        format: int32
                        maximum: 2147483647
                        description: Seconds from the end until the pods, Service and claims are deleted.
                      scheduling:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: Not served.
                      suspend:
                        type: boolean
                        description: Not used.
                      managedBy:
                        type: string
                    required:
                    - replicatedJobs
                required:
                - spec
                description: A JobSet.
            required:
            - template
            description: A template for TrainJobs.

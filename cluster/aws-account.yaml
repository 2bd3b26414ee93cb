# What aws.yaml needs in your account. It starts no machine and costs nothing. Make it once, in aws.yaml's region:
#   aws cloudformation deploy --region us-west-2 --stack-name gela-nav --template-file cluster/aws-account.yaml --capabilities CAPABILITY_NAMED_IAM
AWSTemplateFormatVersion: "2010-09-09"
Description: The image and the roles of gela-nav's Ray cluster

Parameters:
  # It is looked up here, with your rights, so the head is given a plain id and never calls SSM.
  Image:
    Description: It has NVIDIA's driver. Ray's default is Ubuntu 18.04, which is too old for PyTorch's wheels.
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id

Resources:
  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: gela-nav
      LaunchTemplateData:
        ImageId: {Ref: Image}

  # Ray gives workers no role, but they read the data from a bucket, and a sweep's runs are saved there from each node.
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - arn:aws:iam::aws:policy/AmazonS3FullAccess
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: gela-nav-worker
      Roles: [{Ref: WorkerRole}]

  # It is Ray's default role, and may also give the workers theirs, without which it could start none.
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - arn:aws:iam::aws:policy/AmazonEC2FullAccess
        - arn:aws:iam::aws:policy/AmazonS3FullAccess
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "iam:PassRole", Resource: {"Fn::GetAtt": [WorkerRole, Arn]}}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: gela-nav-head
      Roles: [{Ref: HeadRole}]
